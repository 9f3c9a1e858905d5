REPEATS = PLAN.config.train.repeats
TRAINING = Jobs(
    "train_fold",
    {
        PLAN.checkpoint(model, fold, repeat): {"model": model, "fold": fold, "repeat": repeat}
        for model in PLAN.models
        for repeat in range(REPEATS)
        for fold in range(len(PLAN.folds))
    },
    REQUESTS.training,
    final=True,
)
ENSEMBLES = [] if all(sample.cross_validated for sample in PLAN.samples) else PLAN.models
PREDICTING = Jobs(
    "predict_others", {PLAN.predictions(model): {"model": model} for model in ENSEMBLES}, REQUESTS.inference
)
TRAIN = stage_job("train", "train")


rule train_fold:
    input:
        GATHERING.files,
    output:
        TRAINING.output,
    log:
        TRAINING.log,
    wildcard_constraints:
        job=TRAINING.names,
    conda:
        ENVIRONMENT
    threads: TRAINING.threads
    resources:
        mem_mb=TRAINING.mem_mb,
        runtime=TRAINING.runtime,
        gpu=REQUESTS.gpus,
    params:
        command=TRAINING.command,
    shell:
        "{params.command} {log:q}"


rule predict_others:
    input:
        GATHERING.files,
        PREDICTING.each(lambda model: PLAN.checkpoints(model, repeats=REPEATS)),
    output:
        PREDICTING.output,
    log:
        PREDICTING.log,
    wildcard_constraints:
        job=PREDICTING.names,
    conda:
        ENVIRONMENT
    threads: PREDICTING.threads
    resources:
        mem_mb=PREDICTING.mem_mb,
        runtime=PREDICTING.runtime,
    params:
        command=PREDICTING.command,
    shell:
        "{params.command} {log:q}"


rule train:
    input:
        FEATURES.files,
        TRAINING.files,
        PREDICTING.files,
        forcing("train", "train_fold"),
    output:
        published("train", *(["predictions", "metrics"] if PLAN.models else [])),
    log:
        stage_log("train"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=TRAIN.command,
    shell:
        "{params.command} {log:q}"
