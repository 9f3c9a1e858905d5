rule download_weights:
    """Fetch a backbone where Snakemake runs, as compute nodes may have no network."""
    input:
        settings=results("weights/{backbone}/settings.json"),
        checked=after(rules.check_slides.output.sentinel),
    output:
        weights=results("weights/{backbone}/weights.json"),
    log:
        results("logs/weights/{backbone}.log"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        run=run_step,
    shell:
        "{params.run} stages.features:download_weights --settings {input.settings:q} --weights {output.weights:q}"
        " --log {log:q}"


rule embed_slides:
    """Embed the patches of a batch of slides, into one store for each."""
    input:
        settings=results("batches/features/settings.json"),
        weights=ancient(results("weights/backbone/weights.json")),
        tiles=tile_batches,
        checksums=checksum_batches,
    output:
        sentinel=touch(results("batches/features/batch{batch}.embedded")),
    log:
        results("logs/batches/features/batch{batch}.log"),
    conda:
        ENVIRONMENT
    threads: EMBEDDING.threads
    resources:
        mem_mb=EMBEDDING.mem_mb,
        runtime=EMBEDDING.runtime,
        gpu=gpu,
    params:
        run=run_step,
        device=device,
    shell:
        "{params.run} stages.features:embed_slides --settings {input.settings:q} --weights {input.weights:q}"
        " --batch {wildcards.batch} --device {params.device} --threads {threads} --log {log:q}"


rule import_slides:
    """Copy features that were made elsewhere into stores."""
    input:
        settings=results("batches/features/settings.json"),
        checked=after(rules.check_slides.output.sentinel),
        tiles=tile_batches,
        checksums=checksum_batches,
    output:
        sentinel=touch(results("batches/features/batch{batch}.imported")),
    log:
        results("logs/batches/features/batch{batch}.log"),
    conda:
        ENVIRONMENT
    resources:
        mem_mb=IMPORTING.mem_mb,
        runtime=IMPORTING.runtime,
    params:
        run=run_step,
    shell:
        "{params.run} stages.features:import_slides --settings {input.settings:q} --batch {wildcards.batch}"
        " --log {log:q}"


# A checkpoint: once it has run, Snakemake asks again for the inputs of every job that reads the manifest. So the split,
# the models and the fits are keyed on the slides that proved usable.
checkpoint gather_features:
    """List what became of every slide."""
    input:
        settings=results("manifest/settings.json"),
        features=feature_batches,
        tiles=tile_batches,
        checksums=checksum_batches,
    output:
        manifest=results("manifest/manifest.json"),
    log:
        results("logs/manifest.log"),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        run=run_step,
        results=results_folder,
    shell:
        "{params.run} stages.gather:gather_features --settings {input.settings:q} --manifest {output.manifest:q}"
        " --results {params.results:q} --log {log:q}"


rule features:
    """Write the table of slides."""
    input:
        settings=results("steps/features/settings.json"),
        manifest=rules.gather_features.output.manifest,
    output:
        slides=table("slides", "features"),
        tables=results("steps/features/tables.json"),
        summary=results("steps/features/summary.txt"),
    log:
        results("logs/steps/features/tables.log"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        run=run_step,
        results=results_folder,
    shell:
        "{params.run} stages.gather:tabulate_slides --settings {input.settings:q} --manifest {input.manifest:q}"
        " --tables {output.tables:q} --summary {output.summary:q} --results {params.results:q} --log {log:q}"
