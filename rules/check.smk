CHECK = Jobs("check", {PLAN.receipt("check"): {}})


rule check:
    output:
        CHECK.files,
    log:
        str(PLAN.results / "logs" / "check.log"),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=CHECK.command,
    shell:
        "{params.command} {log:q}"
