rule check:
    """Validate the whole study, and say what it holds. It writes no result, so it may run beside the study."""
    input:
        settings=draft_of_check,
    log:
        results("logs/check.log"),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        run=run_step,
    shell:
        "{params.run} check.preflight:check_study --settings {input.settings:q} --log {log:q}"


rule check_slides:
    """The same, before any new slide is worked on."""
    input:
        settings=results("batches/check/settings.json"),
    output:
        sentinel=touch(results("batches/check/batch0.checked")),
    log:
        results("logs/batches/check.log"),
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        run=run_step,
    shell:
        "{params.run} check.preflight:check_study --settings {input.settings:q} --log {log:q}"
