PAIRS = [{"model": model, "name": name} for model, name in PLAN.pairs]
SCORING = shard_jobs("score_sub_bags", "sub_bags", PAIRS, REQUESTS.inference)
HEATMAPS = shard_jobs("draw_heatmaps", "heatmaps", [{"model": model} for model in PLAN.models], REQUESTS.inference)
AUDITING = Jobs("audit_shortcuts", {PLAN.audit(**pair): pair for pair in PAIRS}, REQUESTS.auditing)
EXPLAIN = stage_job("explain", "explain")


rule score_sub_bags:
    input:
        GATHERING.files,
        SCORING.each(lambda model, name, shard: PLAN.checkpoints(model) + PLAN.shard_files("concepts", name)),
    output:
        SCORING.output,
    log:
        SCORING.log,
    wildcard_constraints:
        job=SCORING.names,
    conda:
        ENVIRONMENT
    threads: SCORING.threads
    resources:
        mem_mb=SCORING.mem_mb,
        runtime=SCORING.runtime,
    params:
        command=SCORING.command,
    shell:
        "{params.command} {log:q}"


rule draw_heatmaps:
    input:
        GATHERING.files,
        HEATMAPS.each(lambda model, shard: PLAN.checkpoints(model)),
    output:
        HEATMAPS.output,
    log:
        HEATMAPS.log,
    wildcard_constraints:
        job=HEATMAPS.names,
    conda:
        ENVIRONMENT
    threads: HEATMAPS.threads
    resources:
        mem_mb=HEATMAPS.mem_mb,
        runtime=HEATMAPS.runtime,
    params:
        command=HEATMAPS.command,
    shell:
        "{params.command} {log:q}"


rule audit_shortcuts:
    input:
        AUDITING.each(
            lambda model, name: PLAN.shard_files("sub_bags", model, name) + PLAN.shard_files("heatmaps", model)
        ),
    output:
        AUDITING.output,
    log:
        AUDITING.log,
    wildcard_constraints:
        job=AUDITING.names,
    group:
        "conclude" if SMALL_STUDY else None
    conda:
        ENVIRONMENT
    threads: AUDITING.threads
    resources:
        mem_mb=AUDITING.mem_mb,
        runtime=AUDITING.runtime,
    params:
        command=AUDITING.command,
    shell:
        "{params.command} {log:q}"


rule explain:
    input:
        TABULATING.files,
        TRAIN.files,
        SCORING.files,
        HEATMAPS.files,
        AUDITING.files,
        forcing("explain", "score_sub_bags", "draw_heatmaps"),
    output:
        published("explain", *(["rules", "cohort_rules"] if PLAN.models else [])),
        str(PLAN.vectors),
    log:
        stage_log("explain"),
    group:
        "conclude" if SMALL_STUDY else None
    conda:
        ENVIRONMENT
    resources:
        mem_mb=EXPLAIN.mem_mb,
        runtime=EXPLAIN.runtime,
    params:
        command=EXPLAIN.command,
    shell:
        "{params.command} {log:q}"
