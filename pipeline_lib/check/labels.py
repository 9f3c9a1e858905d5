"""Say what a study is about to learn, so that a wrong column shows before anything trains."""

from collections.abc import Iterator

from pipeline_lib.stages.split import make_split, site_check
from pipeline_lib.steps.slides import Labels


def describe_labels(labels: Labels) -> Iterator[str]:
    yield from labels.description
    if labels.splitting is None:  # a package is applied
        return
    split = make_split(labels.splitting)  # stops here if the folds cannot be filled
    _, warning = site_check(split, labels.sites, grouped_by_site=labels.grouped_by_site)
    if warning:
        yield warning
