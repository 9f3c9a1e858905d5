TILING = batch_jobs("tile_slides", "tiles", REQUESTS.tiling)


rule tile_slides:
    input:
        CHECK.files,
    output:
        TILING.output,
    log:
        TILING.log,
    wildcard_constraints:
        job=TILING.names,
    conda:
        ENVIRONMENT
    resources:
        mem_mb=TILING.mem_mb,
        runtime=TILING.runtime,
    params:
        command=TILING.command,
    shell:
        "{params.command} {log:q}"


rule tiles:
    input:
        TILING.files,
    localrule: True
