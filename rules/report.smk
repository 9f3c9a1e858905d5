rule slide_views:
    """Write the data behind the report's view of each slide, and the heatmaps for QuPath."""
    input:
        settings=results("steps/views/settings.json"),
        manifest=rules.gather_features.output.manifest,
        explained=rules.explain.output.tables,
        concepts=VIEWS.concepts,
        scores=VIEWS.of_each_model(rules.score_sub_bags.output.scores),
        heatmaps=VIEWS.of_each_model(rules.draw_heatmaps.output.heatmaps),
    output:
        icons=results("steps/views/shard{shard}.json"),
    log:
        results("logs/steps/views/shard{shard}.log"),
    group:
        CONCLUDE_GROUP
    conda:
        ENVIRONMENT
    resources:
        mem_mb=VIEWS.mem_mb,
        runtime=VIEWS.runtime,
    params:
        run=run_step,
        results=results_folder,
    shell:
        "{params.run} report.views:write_views --settings {input.settings:q} --manifest {input.manifest:q}"
        " --concepts {input.concepts:q} --scores {input.scores:q} --heatmaps {input.heatmaps:q}"
        " --shard {wildcards.shard} --icons {output.icons:q} --results {params.results:q} --log {log:q}"


rule report:
    """Write the page and its figures."""
    input:
        settings=results("steps/report/settings.json"),
        manifest=rules.gather_features.output.manifest,
        tables=expand(
            results("steps/{stage}/tables.json"),
            stage=["features", "concepts", "train", "explain", "cohort"] + ["shift"] * bool(PACKAGE),
        ),
        examples=expand(rules.draw_concepts.output.examples, shard=SHARDS),
        icons=expand(rules.slide_views.output.icons, shard=SHARDS),
    output:
        page=report(
            results("report.html"),
            caption="../workflow/captions/report.rst",
            category="report",
            labels={"page": "report"},
        ),
        figures=report(
            directory(results("steps/report/figures")),
            patterns=["{figure}.svg"],
            caption="../workflow/captions/figure.rst",
            category="figures",
            labels={"figure": "{figure}"},
        ),
        summary=results("steps/report/summary.txt"),
    log:
        results("logs/steps/report/page.log"),
    group:
        "conclude"
    conda:
        ENVIRONMENT
    resources:
        mem_mb=REPORTING.mem_mb,
        runtime=REPORTING.runtime,
    params:
        run=run_step,
        results=results_folder,
    shell:
        "{params.run} report.page:write_report --settings {input.settings:q} --manifest {input.manifest:q}"
        " --tables {input.tables:q} --examples {input.examples:q}"
        " --icons {input.icons:q} --figures {output.figures:q} --summary {output.summary:q}"
        " --results {params.results:q} --log {log:q}"
