MAPS = PLAN.config.concepts
LEARNERS = [name for name, settings in MAPS.items() if settings.fitted and not settings.detects_cells]
PROGRAMS = [name for name, settings in MAPS.items() if settings.detects_cells and not settings.fitted]
FITTING = fit_jobs("fit_concepts", LEARNERS)
TEACHING = fit_jobs("fit_cell_classifier", DETECTORS)
DETECTING = detection_jobs(DETECTORS)
RUNNING = detection_jobs(PROGRAMS, hosted=True)
DETECTED = Jobs("all_detected", {PLAN.all_detected(name): {"name": name} for name in DETECTORS + PROGRAMS}, final=True)
ASSIGNING = shard_jobs("assign_concepts", "concepts", [{"name": name} for name in MAPS], REQUESTS.per_slide)
TABULATING = stage_job("tabulate_concepts", "concepts")
DRAWING = Jobs("draw_concepts", {path: {"shard": at} for at, path in enumerate(PLAN.overlays)}, REQUESTS.per_slide)
FINAL_RESULTS.extend(DRAWING.files)


rule fit_concepts:
    input:
        GATHERING.files,
    output:
        FITTING.output,
    log:
        FITTING.log,
    wildcard_constraints:
        job=FITTING.names,
    group:
        "map" if SMALL_STUDY else None
    conda:
        ENVIRONMENT
    threads: FITTING.threads
    resources:
        mem_mb=FITTING.mem_mb,
        runtime=FITTING.runtime,
    params:
        command=FITTING.command,
    shell:
        "{params.command} {log:q}"


rule fit_cell_classifier:
    input:
        GATHERING.files,
        TEACHING.each(lambda name: [PLAN.weights(name)]),
    output:
        TEACHING.output,
    log:
        TEACHING.log,
    wildcard_constraints:
        job=TEACHING.names,
    conda:
        ENVIRONMENT
    threads: TEACHING.threads
    resources:
        mem_mb=TEACHING.mem_mb,
        runtime=TEACHING.runtime,
        gpu=REQUESTS.gpus,
    params:
        command=TEACHING.command,
    shell:
        "{params.command} {log:q}"


rule detect_cells:
    input:
        GATHERING.files,
        DETECTING.each(lambda name, batch: [PLAN.fitted(name)]),
    output:
        DETECTING.output,
    log:
        DETECTING.log,
    wildcard_constraints:
        job=DETECTING.names,
    conda:
        ENVIRONMENT
    threads: DETECTING.threads
    resources:
        mem_mb=DETECTING.mem_mb,
        runtime=DETECTING.runtime,
        gpu=REQUESTS.gpus,
    params:
        command=DETECTING.command,
    shell:
        "{params.command} {log:q}"


rule run_cell_detector:
    input:
        GATHERING.files,
    output:
        RUNNING.output,
    log:
        RUNNING.log,
    wildcard_constraints:
        job=RUNNING.names,
    conda:
        detector_environment
    threads: RUNNING.threads
    resources:
        mem_mb=RUNNING.mem_mb,
        runtime=RUNNING.runtime,
        gpu=REQUESTS.gpus,
    params:
        command=RUNNING.command,
    shell:
        "{params.command} {log:q}"


rule all_detected:
    input:
        DETECTED.each(detection_receipts),
    output:
        touch(DETECTED.output),
    wildcard_constraints:
        job=DETECTED.names,
    localrule: True


rule assign_concepts:
    input:
        GATHERING.files,
        ASSIGNING.each(PLAN.needed_by_map),
    output:
        ASSIGNING.output,
    log:
        ASSIGNING.log,
    wildcard_constraints:
        job=ASSIGNING.names,
    group:
        "map" if SMALL_STUDY else None
    conda:
        ENVIRONMENT
    resources:
        mem_mb=ASSIGNING.mem_mb,
        runtime=ASSIGNING.runtime,
    params:
        command=ASSIGNING.command,
    shell:
        "{params.command} {log:q}"


rule tabulate_concepts:
    input:
        ASSIGNING.files,
        forcing("concepts", "fit_concepts", "fit_cell_classifier", "assign_concepts"),
    output:
        published("concepts", "concepts"),
    log:
        stage_log("concepts"),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=TABULATING.command,
    shell:
        "{params.command} {log:q}"


rule draw_concepts:
    input:
        TABULATING.files,
    output:
        DRAWING.output,
    log:
        DRAWING.log,
    wildcard_constraints:
        job=DRAWING.names,
    conda:
        ENVIRONMENT
    resources:
        mem_mb=DRAWING.mem_mb,
        runtime=DRAWING.runtime,
    params:
        command=DRAWING.command,
    shell:
        "{params.command} {log:q}"


rule concepts:
    input:
        rules.tabulate_concepts.output,
        DRAWING.files,
    localrule: True
