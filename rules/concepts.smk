# The maps have priority, so that a mistake in one shows before the models are trained.


rule fit_concepts:
    """Fit clusters, or a patch classifier, on the stored features."""
    input:
        settings=FITTING.settings_unless_finished,
        manifest=after(rules.gather_features.output.manifest),
    output:
        fit=results("fits/{map}-{digest}/fit.npz"),
    log:
        results("logs/fits/{map}-{digest}/fit.log"),
    priority: 1
    group:
        MAP_GROUP
    conda:
        ENVIRONMENT
    threads: FITTING.threads
    resources:
        mem_mb=FITTING.mem_mb,
        runtime=FITTING.runtime,
    params:
        run=run_step,
    shell:
        "{params.run} stages.concepts:fit_concepts --settings {input.settings:q} --manifest {input.manifest:q}"
        " --name {wildcards.map} --fit {output.fit:q} --log {log:q}"


rule fit_cell_classifier:
    """Train a nucleus detector on the slides that have labelled cells."""
    input:
        settings=FITTING.settings_unless_finished,
        manifest=after(rules.gather_features.output.manifest),
        weights=ancient(results("weights/map-{map}/weights.json")),
    output:
        fit=results("fits/{map}-{digest}/detector.npz"),
    log:
        results("logs/fits/{map}-{digest}/fit.log"),
    conda:
        ENVIRONMENT
    threads: FITTING.threads
    resources:
        mem_mb=FITTING.mem_mb,
        runtime=FITTING.runtime,
        gpu=gpu,
    params:
        run=run_step,
        device=device,
    shell:
        "{params.run} stages.cells:fit_cell_classifier --settings {input.settings:q} --manifest {input.manifest:q}"
        " --weights {input.weights:q} --name {wildcards.map} --device {params.device} --fit {output.fit:q}"
        " --log {log:q}"


rule detect_cells:
    """Apply that detector to a batch of slides."""
    input:
        settings=results("batches/cells/{map}/settings.json"),
        manifest=after(rules.gather_features.output.manifest),
        fit=detector_fit,
    output:
        sentinel=touch(results("batches/cells/{map}/batch{batch}.detected")),
    log:
        results("logs/batches/cells/{map}/batch{batch}.log"),
    conda:
        ENVIRONMENT
    threads: DETECTION.threads
    resources:
        mem_mb=DETECTION.mem_mb,
        runtime=DETECTION.runtime,
        gpu=gpu,
    params:
        run=run_step,
        device=device,
    shell:
        "{params.run} stages.cells:detect_cells --settings {input.settings:q} --manifest {input.manifest:q}"
        " --fit {input.fit:q} --batch {wildcards.batch} --device {params.device} --threads {threads} --log {log:q}"


rule download_detector:
    """Fetch the weights of a preset detector where Snakemake runs, as compute nodes may have no network."""
    input:
        settings=results("batches/cells/{map}/settings.json"),
    output:
        sentinel=touch(results("batches/cells/{map}/weights.downloaded")),
    log:
        results("logs/batches/cells/{map}/download.log"),
    localrule: True
    conda:
        detector_environment
    params:
        run=run_step_outside_conda,
    shell:
        "{params.run} stages.cells:download_detector --settings {input.settings:q} --log {log:q}"


rule run_cell_detector:
    """Run the user's detector on a batch of slides. The conda environment is the detector's alone."""
    input:
        settings=results("batches/cells/{map}/settings.json"),
        weights=detector_weights,
        manifest=after(rules.gather_features.output.manifest),
    output:
        sentinel=touch(results("batches/cells/{map}/batch{batch}.ran")),
    log:
        results("logs/batches/cells/{map}/batch{batch}.log"),
    conda:
        detector_environment
    threads: DETECTION.threads
    resources:
        mem_mb=DETECTION.mem_mb,
        runtime=DETECTION.runtime,
        gpu=gpu,
    params:
        run=run_step_outside_conda,
    shell:
        "{params.run} stages.cells:run_cell_detector --settings {input.settings:q} --manifest {input.manifest:q}"
        " --batch {wildcards.batch} --threads {threads} --log {log:q}"


rule assign_concepts:
    """Give each patch of a share of the slides its concept in one map."""
    input:
        settings=results("concepts/{map}/settings.json"),
        manifest=rules.gather_features.output.manifest,
        fit=linear_fit,
        cells=detection_batches,
        parents=parent_maps,
    output:
        concepts=results("concepts/{map}/shard{shard}.npz"),
    log:
        results("logs/concepts/{map}/shard{shard}.log"),
    priority: 1
    group:
        MAP_GROUP
    conda:
        ENVIRONMENT
    resources:
        mem_mb=ASSIGNMENT.mem_mb,
        runtime=ASSIGNMENT.runtime,
    params:
        run=run_step,
    shell:
        "{params.run} stages.concepts:assign_concepts --settings {input.settings:q} --manifest {input.manifest:q}"
        " --fit {input.fit:q} --parents {input.parents:q} --name {wildcards.map} --shard {wildcards.shard}"
        " --concepts {output.concepts:q} --log {log:q}"


rule tabulate_concepts:
    """Check and count the concepts of all maps, and keep the clusters that have names."""
    input:
        settings=results("steps/concepts/settings.json"),
        manifest=rules.gather_features.output.manifest,
        maps=CONCEPT_TABLES.concepts,
        fits=all_fits,
    output:
        concepts=table("concepts", "concepts"),
        tables=results("steps/concepts/tables.json"),
    log:
        results("logs/steps/concepts/tables.log"),
    priority: 1
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        run=run_step,
        results=results_folder,
    shell:
        "{params.run} stages.concept_tables:tabulate_concepts --settings {input.settings:q} --maps {input.maps:q}"
        " --fits {input.fits:q} --tables {output.tables:q} --results {params.results:q} --log {log:q}"


rule draw_concepts:
    """Draw overlays and example patches, and write the maps for QuPath."""
    input:
        settings=results("steps/overlays/settings.json"),
        manifest=rules.gather_features.output.manifest,
        concepts=OVERLAYS.concepts,
        tabulated=rules.tabulate_concepts.output.tables,
    output:
        examples=results("steps/overlays/shard{shard}.json"),
    log:
        results("logs/steps/overlays/shard{shard}.log"),
    priority: 1
    conda:
        ENVIRONMENT
    resources:
        mem_mb=OVERLAYS.mem_mb,
        runtime=OVERLAYS.runtime,
    params:
        run=run_step,
        results=results_folder,
    shell:
        "{params.run} report.concept_pictures:draw_concepts --settings {input.settings:q}"
        " --manifest {input.manifest:q} --concepts {input.concepts:q} --shard {wildcards.shard}"
        " --examples {output.examples:q} --results {params.results:q} --log {log:q}"


rule concepts:
    input:
        rules.features.output.slides,
        rules.tabulate_concepts.output.concepts,
        expand(rules.draw_concepts.output.examples, shard=SHARDS),
    localrule: True
