VIEWING = Jobs("slide_views", {path: {"shard": at} for at, path in enumerate(PLAN.views)}, REQUESTS.per_slide)
REPORT = stage_job("report", "report")
PAGE = str(PLAN.results / "report.html")
FINAL_RESULTS.extend([PAGE, *VIEWING.files])


rule slide_views:
    input:
        FEATURES.files,
        TABULATING.files,
        EXPLAIN.files,
        SCORING.files,
        HEATMAPS.files,
    output:
        VIEWING.output,
    log:
        VIEWING.log,
    wildcard_constraints:
        job=VIEWING.names,
    group:
        "conclude" if SMALL_STUDY else None
    conda:
        ENVIRONMENT
    resources:
        mem_mb=VIEWING.mem_mb,
        runtime=VIEWING.runtime,
    params:
        command=VIEWING.command,
    shell:
        "{params.command} {log:q}"


rule report:
    input:
        COHORT.files,
        VIEWING.files,
        DRAWING.files,
        forcing("report", "slide_views"),
    output:
        published("report"),
        page=report(PAGE, caption="../workflow/captions/report.rst", category="report", labels={"page": "report"}),
        figures=report(
            directory(PLAN.results / "figures"),
            patterns=["{figure}.svg"],
            caption="../workflow/captions/figure.rst",
            category="figures",
            labels={"figure": "{figure}"},
        ),
    log:
        stage_log("report"),
    group:
        "conclude"
    conda:
        ENVIRONMENT
    resources:
        mem_mb=REPORT.mem_mb,
        runtime=REPORT.runtime,
    params:
        command=REPORT.command,
    shell:
        "{params.command} {log:q}"
