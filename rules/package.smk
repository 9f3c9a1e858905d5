rule package:
    """Write all that another hospital needs to repeat the analysis, and nothing about a slide."""
    input:
        settings=results("steps/package/settings.json"),
        manifest=rules.gather_features.output.manifest,
        tables=expand(results("steps/{stage}/tables.json"), stage=["train", "explain", "cohort"]),
        folds=PACKAGING.folds,
        checkpoints=PACKAGING.checkpoints,
        concepts=PACKAGING.concepts,
        fits=all_fits,
    output:
        description=results("package/package.json") if not PACKAGE else [],
        summary=results("steps/package/summary.txt"),
    log:
        results("logs/steps/package/package.log"),
    conda:
        ENVIRONMENT
    resources:
        mem_mb=PACKAGING.mem_mb,
        runtime=PACKAGING.runtime,
    params:
        run=run_step,
        results=results_folder,
    shell:
        "{params.run} package.writing:write_package --settings {input.settings:q} --manifest {input.manifest:q}"
        " --tables {input.tables:q} --folds {input.folds:q} --checkpoints {input.checkpoints:q}"
        " --concepts {input.concepts:q} --fits {input.fits:q} --summary {output.summary:q}"
        " --results {params.results:q} --log {log:q}"
