DETECTORS = [name for name, settings in PLAN.config.concepts.items() if settings.detects_cells and settings.fitted]
DOWNLOADS = Jobs("download_weights", {PLAN.weights(name): {"map_name": name} for name in [None, *DETECTORS]})
if PLAN.imported:
    FILLING = batch_jobs("import_slides", "features", REQUESTS.importing)
else:
    FILLING = batch_jobs("embed_slides", "features", REQUESTS.embedding, threaded=True)
GATHERING = Jobs("gather_features", {PLAN.manifest: {}}, final=True)
FEATURES = stage_job("features", "features")


rule download_weights:
    """Runs where Snakemake does, as compute nodes may have no network."""
    input:
        CHECK.files,
    output:
        DOWNLOADS.output,
    log:
        DOWNLOADS.log,
    wildcard_constraints:
        job=DOWNLOADS.names,
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=DOWNLOADS.command,
    shell:
        "{params.command} {log:q}"


rule embed_slides:
    input:
        TILING.files,
        str(PLAN.weights()),
    output:
        FILLING.output,
    log:
        FILLING.log,
    wildcard_constraints:
        job=NO_JOBS if PLAN.imported else FILLING.names,
    conda:
        ENVIRONMENT
    threads: FILLING.threads
    resources:
        mem_mb=FILLING.mem_mb,
        runtime=FILLING.runtime,
        gpu=REQUESTS.gpus,
    params:
        command=FILLING.command,
    shell:
        "{params.command} {log:q}"


rule import_slides:
    input:
        TILING.files,
        CHECK.files,
    output:
        FILLING.output,
    log:
        FILLING.log,
    wildcard_constraints:
        job=FILLING.names if PLAN.imported else NO_JOBS,
    conda:
        ENVIRONMENT
    resources:
        mem_mb=FILLING.mem_mb,
        runtime=FILLING.runtime,
    params:
        command=FILLING.command,
    shell:
        "{params.command} {log:q}"


rule gather_features:
    input:
        TILING.files,
        FILLING.files,
    output:
        GATHERING.output,
    log:
        GATHERING.log,
    wildcard_constraints:
        job=GATHERING.names,
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=GATHERING.command,
    shell:
        "{params.command} {log:q}"


rule features:
    input:
        GATHERING.files,
    output:
        published("features", "slides"),
    log:
        stage_log("features"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=FEATURES.command,
    shell:
        "{params.command} {log:q}"
