COHORT = stage_job("cohort", "cohort")


rule cohort:
    input:
        EXPLAIN.files,
        str(PLAN.vectors),
    output:
        published("cohort", *(["clusters", *["survival"] * PLAN.has_survival] if PLAN.models else [])),
    log:
        stage_log("cohort"),
    group:
        "conclude"
    conda:
        ENVIRONMENT
    resources:
        mem_mb=COHORT.mem_mb,
        runtime=COHORT.runtime,
    params:
        command=COHORT.command,
    shell:
        "{params.command} {log:q}"
