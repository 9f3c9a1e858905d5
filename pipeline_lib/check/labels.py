"""Say what a study is about to learn, so that a wrong column shows before anything trains."""

from collections.abc import Iterator, Sequence

from pipeline_lib.stages.split import make_split, site_table
from pipeline_lib.steps.slides import Labels
from pipeline_lib.study.patients import grouped
from pipeline_lib.study.samples import Sample


def describe_labels(labels: Labels) -> Iterator[str]:
    samples = labels.samples
    for name in labels.splitting.classes:
        members = [sample for sample in samples if sample.cross_validated and sample.label == name]
        explained = " This class is explained." if name == labels.positive else ""
        yield f'Class "{name}": {_counted(members)}.{explained}'
    if unlabelled := [sample for sample in samples if sample.label is None and sample.cohort is None]:
        yield f"Without a label: {_counted(unlabelled)}."
    for members in grouped((sample for sample in samples if sample.cohort), "cohort"):
        yield f'External cohort "{members[0].cohort}": {_counted(members)}.'
    events = {
        sample.patient_id: sample.event for sample in samples if sample.time is not None and sample.event is not None
    }
    if events:
        yield f"Survival: {len(events):,} patients, {sum(events.values()):,} with an event."
    split = make_split(labels.splitting)  # stops here if the folds cannot be filled
    if any(sample.site for sample in samples):
        from pipeline_lib.metrics.sites import site_auroc, site_warning  # slow to import

        auroc = site_auroc(site_table(split, {sample.slide_id: sample.site for sample in samples}))
        if warning := site_warning(auroc, grouped_by_site=labels.grouped_by_site):
            yield warning


def _counted(samples: Sequence[Sample]) -> str:
    slides, patients = len(samples), len({sample.patient_id for sample in samples})
    return f"{slides:,} slide{'s' * (slides != 1)} of {patients:,} patient{'s' * (patients != 1)}"
