rule cohort:
    """Cluster the patients by their rules, and test the groups' survival."""
    input:
        settings=results("steps/cohort/settings.json"),
        concepts=rules.tabulate_concepts.output.tables,
        trained=rules.train.output.tables,
        rules=rules.explain.output.tables,
        vectors=rules.explain.output.vectors,
    output:
        published=[table("clusters", "cohort")] * HAS_LABELS + [table("survival", "cohort")] * HAS_SURVIVAL,
        tables=results("steps/cohort/tables.json"),
    log:
        results("logs/steps/cohort/tables.log"),
    group:
        "conclude"
    conda:
        ENVIRONMENT
    resources:
        mem_mb=GROUPING.mem_mb,
        runtime=GROUPING.runtime,
    params:
        run=run_step,
        results=results_folder,
    shell:
        "{params.run} stages.cohort:group_patients --settings {input.settings:q} --concepts {input.concepts:q}"
        " --trained {input.trained:q} --rules {input.rules:q}"
        " --vectors {input.vectors:q} --tables {output.tables:q} --results {params.results:q} --log {log:q}"
