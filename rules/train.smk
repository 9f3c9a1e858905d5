rule split:
    """Give each labelled slide its fold, keeping a patient's slides together."""
    input:
        settings=SPLITTING.settings_unless_finished,
        manifest=after(rules.gather_features.output.manifest),
    output:
        folds=results("splits/{digest}/repeat{repeat}.json"),
    log:
        results("logs/splits/{digest}/repeat{repeat}.log"),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        run=run_step,
    shell:
        "{params.run} stages.split:split --settings {input.settings:q} --repeat {wildcards.repeat}"
        " --folds {output.folds:q} --log {log:q}"


rule train_fold:
    """Train one model with one fold held out."""
    input:
        settings=TRAINING.settings_unless_finished,
        manifest=after(rules.gather_features.output.manifest),
        folds=folds_of_model,
    output:
        checkpoint=results("models/{model}-{digest}/repeat{repeat}-fold{fold}.safetensors"),
    log:
        results("logs/models/{model}-{digest}/repeat{repeat}-fold{fold}.log"),
    conda:
        ENVIRONMENT
    threads: TRAINING.threads
    resources:
        mem_mb=TRAINING.mem_mb,
        runtime=TRAINING.runtime,
        gpu=gpu,
    params:
        run=run_step,
        device=device,
    shell:
        "{params.run} stages.train:train_fold --settings {input.settings:q} --manifest {input.manifest:q}"
        " --folds {input.folds:q} --fold {wildcards.fold} --device {params.device} --checkpoint {output.checkpoint:q}"
        " --log {log:q}"


rule predict_others:
    """Predict the slides without a label, and the external cohorts."""
    input:
        settings=results("predictions/{endpoint}/{model}/settings.json"),
        manifest=rules.gather_features.output.manifest,
        folds=PREDICTION.folds,
        checkpoints=PREDICTION.checkpoints,
    output:
        logits=results("predictions/{endpoint}/{model}/ensemble.npz"),
    log:
        results("logs/predictions/{endpoint}/{model}/ensemble.log"),
    conda:
        ENVIRONMENT
    threads: PREDICTION.threads
    resources:
        mem_mb=PREDICTION.mem_mb,
        runtime=PREDICTION.runtime,
        gpu=INFERENCE_GPUS,
    params:
        run=run_step,
        device=inference_device,
    shell:
        "{params.run} stages.train:predict_others --settings {input.settings:q} --manifest {input.manifest:q}"
        " --folds {input.folds:q} --checkpoints {input.checkpoints:q} --device {params.device}"
        " --logits {output.logits:q} --log {log:q}"


rule fit_baselines:
    """Cross-validate linear models of the mean features, and of the covariates alone."""
    input:
        settings=results("steps/baselines/settings.json"),
        manifest=rules.gather_features.output.manifest,
        folds=BASELINES.folds,
    output:
        logits=results("steps/baselines/baselines.npz"),
    log:
        results("logs/steps/baselines/baselines.log"),
    conda:
        ENVIRONMENT
    resources:
        mem_mb=BASELINES.mem_mb,
        runtime=BASELINES.runtime,
    params:
        run=run_step,
    shell:
        "{params.run} stages.baselines:fit_baselines --settings {input.settings:q} --manifest {input.manifest:q}"
        " --folds {input.folds:q} --logits {output.logits:q} --log {log:q}"


rule measure_shift:
    """Say how unlike a package's training slides each new slide is."""
    input:
        settings=results("steps/shift/settings.json"),
        manifest=rules.gather_features.output.manifest,
        reference=shift_reference,
    output:
        tables=results("steps/shift/tables.json"),
    log:
        results("logs/steps/shift/tables.log"),
    conda:
        ENVIRONMENT
    resources:
        mem_mb=SHIFTING.mem_mb,
        runtime=SHIFTING.runtime,
    params:
        run=run_step,
        results=results_folder,
    shell:
        "{params.run} stages.shift:measure_shift --settings {input.settings:q} --manifest {input.manifest:q}"
        " --reference {input.reference:q} --tables {output.tables:q} --results {params.results:q} --log {log:q}"


rule train:
    """Tabulate the held-out predictions, and score them."""
    input:
        settings=results("steps/train/settings.json"),
        manifest=rules.gather_features.output.manifest,
        slides=after(rules.features.output.slides),
        folds=EVALUATION.folds,
        checkpoints=EVALUATION.checkpoints,
        others=predictions_of_others,
        shift=rules.measure_shift.output.tables if PACKAGE else [],
        baselines=rules.fit_baselines.output.logits if HAS_LABELS and not PACKAGE else [],
    output:
        published=[table("predictions", "train"), table("metrics", "train")] if HAS_LABELS else [],
        tables=results("steps/train/tables.json"),
        summary=results("steps/train/summary.txt"),
    log:
        results("logs/steps/train/tables.log"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        run=run_step,
        results=results_folder,
    shell:
        "{params.run} stages.evaluate:evaluate --settings {input.settings:q} --folds {input.folds:q}"
        " --checkpoints {input.checkpoints:q} --others {input.others:q} --baselines {input.baselines:q}"
        " --tables {output.tables:q} --summary {output.summary:q} --results {params.results:q} --log {log:q}"
