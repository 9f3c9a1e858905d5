rule score_sub_bags:
    """Score every combination of each slide's concepts, with the model that held the slide out."""
    input:
        settings=results("sub_bags/{endpoint}/{model}/{map}/settings.json"),
        manifest=rules.gather_features.output.manifest,
        folds=SCORING.folds,
        checkpoints=SCORING.checkpoints,
        concepts=SCORING.concepts,
    output:
        scores=results("sub_bags/{endpoint}/{model}/{map}/shard{shard}.npz"),
    log:
        results("logs/sub_bags/{endpoint}/{model}/{map}/shard{shard}.log"),
    conda:
        ENVIRONMENT
    threads: SCORING.threads
    resources:
        mem_mb=SCORING.mem_mb,
        runtime=SCORING.runtime,
        gpu=INFERENCE_GPUS,
    params:
        run=run_step,
        device=inference_device,
    shell:
        "{params.run} stages.explain:score_sub_bags --settings {input.settings:q} --manifest {input.manifest:q}"
        " --folds {input.folds:q} --checkpoints {input.checkpoints:q} --concepts {input.concepts:q}"
        " --shard {wildcards.shard} --device {params.device} --scores {output.scores:q} --log {log:q}"


rule draw_heatmaps:
    """Find each patch's relevance, with the model that held its slide out."""
    input:
        settings=results("heatmaps/{endpoint}/{model}/settings.json"),
        manifest=rules.gather_features.output.manifest,
        folds=HEATMAPS.folds,
        checkpoints=HEATMAPS.checkpoints,
    output:
        heatmaps=results("heatmaps/{endpoint}/{model}/shard{shard}.npz"),
    log:
        results("logs/heatmaps/{endpoint}/{model}/shard{shard}.log"),
    conda:
        ENVIRONMENT
    threads: HEATMAPS.threads
    resources:
        mem_mb=HEATMAPS.mem_mb,
        runtime=HEATMAPS.runtime,
        gpu=INFERENCE_GPUS,
    params:
        run=run_step,
        device=inference_device,
    shell:
        "{params.run} stages.explain:draw_heatmaps --settings {input.settings:q} --manifest {input.manifest:q}"
        " --folds {input.folds:q} --checkpoints {input.checkpoints:q} --shard {wildcards.shard}"
        " --device {params.device} --heatmaps {output.heatmaps:q} --log {log:q}"


rule audit_shortcuts:
    """Test whether a concept that should not matter carries the model's call."""
    input:
        settings=results("audits/{endpoint}/{model}/{map}/settings.json"),
        manifest=rules.gather_features.output.manifest,
        folds=AUDIT.folds,
        checkpoints=AUDIT.checkpoints,
        concepts=AUDIT.concepts,
        scores=AUDIT.of_each_model(rules.score_sub_bags.output.scores),
        heatmaps=AUDIT.of_each_model(rules.draw_heatmaps.output.heatmaps),
    output:
        verdicts=results("audits/{endpoint}/{model}/{map}/audit.json"),
    log:
        results("logs/audits/{endpoint}/{model}/{map}/audit.log"),
    group:
        CONCLUDE_GROUP
    conda:
        ENVIRONMENT
    threads: AUDIT.threads
    resources:
        mem_mb=AUDIT.mem_mb,
        runtime=AUDIT.runtime,
        gpu=INFERENCE_GPUS,
    params:
        run=run_step,
        device=inference_device,
    shell:
        "{params.run} stages.audit:audit_shortcuts --settings {input.settings:q} --manifest {input.manifest:q}"
        " --folds {input.folds:q} --checkpoints {input.checkpoints:q} --concepts {input.concepts:q}"
        " --scores {input.scores:q} --heatmaps {input.heatmaps:q} --device {params.device}"
        " --verdicts {output.verdicts:q} --log {log:q}"


rule explain:
    """Find each slide's rule, and each model's headline."""
    input:
        settings=results("steps/explain/settings.json"),
        manifest=rules.gather_features.output.manifest,
        tabulated=rules.tabulate_concepts.output.tables,
        trained=rules.train.output.tables,
        folds=EXPLAINING.folds,
        checkpoints=EXPLAINING.checkpoints,
        concepts=EXPLAINING.concepts,
        scores=EXPLAINING.of_each_model(rules.score_sub_bags.output.scores),
        heatmaps=EXPLAINING.of_each_model(rules.draw_heatmaps.output.heatmaps),
        verdicts=EXPLAINING.of_each_model(rules.audit_shortcuts.output.verdicts),
    output:
        published=[table(name, "explain") for name in ("headlines", "rules", "cohort_rules") if HAS_LABELS],
        tables=results("steps/explain/tables.json"),
        vectors=results("steps/explain/vectors.npz"),
    log:
        results("logs/steps/explain/tables.log"),
    group:
        CONCLUDE_GROUP
    conda:
        ENVIRONMENT
    resources:
        mem_mb=EXPLAINING.mem_mb,
        runtime=EXPLAINING.runtime,
    params:
        run=run_step,
        results=results_folder,
    shell:
        "{params.run} stages.rules:find_rules --settings {input.settings:q} --manifest {input.manifest:q}"
        " --trained {input.trained:q} --folds {input.folds:q}"
        " --checkpoints {input.checkpoints:q} --concepts {input.concepts:q} --scores {input.scores:q}"
        " --heatmaps {input.heatmaps:q} --verdicts {input.verdicts:q} --tables {output.tables:q}"
        " --vectors {output.vectors:q} --results {params.results:q} --log {log:q}"
