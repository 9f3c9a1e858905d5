# Each step reads its settings from a file in its own folder. Snakemake reruns the step when that file is written anew,
# which happens only if the part of the config and the sheet that the step receives has changed.


rule slide_settings:
    """Write the settings of a step up to the manifest."""
    input:
        draft=draft_of_settings,
    output:
        settings=results("{step}/settings.json"),
    log:
        results("logs/settings/{step}.log"),
    wildcard_constraints:
        step=r"batches/(check|checksums|tiles|features)|weights/[\w-]+|manifest",
    priority: 1
    localrule: True
    conda:
        ENVIRONMENT
    params:
        run=run_step,
        results=results_folder,
    shell:
        "{params.run} steps.drafts:write_settings --draft {input.draft:q} --settings {output.settings:q}"
        " --results {params.results:q} --log {log:q}"


# Written out, as a rule that inherits with `use rule` is no longer local.
rule analysis_settings:
    """Write the settings of a later step."""
    input:
        draft=draft_of_settings,
        manifest=manifest_before_settings,
    output:
        settings=results("{step}/settings.json"),
    log:
        results("logs/settings/{step}.log"),
    wildcard_constraints:
        step=r"(steps|fits|batches/cells|concepts|splits|models|predictions|sub_bags|heatmaps|audits)/[\w/-]+",
    priority: 1
    localrule: True
    conda:
        ENVIRONMENT
    params:
        run=run_step,
        results=results_folder,
    shell:
        "{params.run} steps.drafts:write_settings --draft {input.draft:q} --settings {output.settings:q}"
        " --results {params.results:q} --log {log:q}"
