# Snakemake deletes a failed job's outputs. So a batch of slides declares only a sentinel, and skips finished slides.


rule checksum_slides:
    """Record the whole content of new files, by which an edit is later told from a copy."""
    input:
        settings=results("batches/checksums/settings.json"),
    output:
        sentinel=touch(results("batches/checksums/batch{batch}.done")),
    log:
        results("logs/batches/checksums/batch{batch}.log"),
    conda:
        ENVIRONMENT
    resources:
        mem_mb=CHECKSUMS.mem_mb,
        runtime=CHECKSUMS.runtime,
    params:
        run=run_step,
    shell:
        "{params.run} stages.checksums:checksum_slides --settings {input.settings:q} --batch {wildcards.batch}"
        " --log {log:q}"


rule tile_slides:
    """Find the tissue of a batch of slides, and lay the grid of patches."""
    input:
        settings=results("batches/tiles/settings.json"),
        checked=after(rules.check_slides.output.sentinel),
    output:
        sentinel=touch(results("batches/tiles/batch{batch}.done")),
    log:
        results("logs/batches/tiles/batch{batch}.log"),
    conda:
        ENVIRONMENT
    resources:
        mem_mb=TILING.mem_mb,
        runtime=TILING.runtime,
    params:
        run=run_step,
    shell:
        "{params.run} stages.tiles:tile_slides --settings {input.settings:q} --batch {wildcards.batch} --log {log:q}"


rule tiles:
    input:
        tile_batches,
        checksum_batches,
    localrule: True
