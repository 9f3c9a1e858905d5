"""Which slides show the same person, whatever the sheet calls them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from pipeline_lib.study.errors import listing
from pipeline_lib.study.samples import Sample

Groups = list[list[Sample]]


def linked(*partitions: Iterable[Sequence[Sample]]) -> Groups:
    """Merge all groups that have a slide in common. Groups and their slides are sorted by slide id."""
    group_of: dict[str, list[Sample]] = {}
    for members in (members for partition in partitions for members in partition):
        groups = [group_of.setdefault(sample.slide_id, [sample]) for sample in members]
        largest = max(groups, key=len)
        for group in groups:
            if group_of[group[0].slide_id] is not largest:
                largest += group
                group_of.update(dict.fromkeys((sample.slide_id for sample in group), largest))
    distinct = {id(group): group for _, group in sorted(group_of.items())}
    return [sorted(group, key=lambda sample: sample.slide_id) for group in distinct.values()]


def grouped(samples: Iterable[Sample], column: str) -> Groups:
    groups: dict[Hashable, list[Sample]] = defaultdict(list)
    for sample in samples:
        groups[getattr(sample, column)].append(sample)
    return list(groups.values())


def copies(samples: Iterable[Sample], files: Mapping[str, str], masks: Mapping[str, str]) -> Groups:
    """Slides with the same file, by fingerprint. Different masks cut different tissue from it, as from a microarray."""
    by_file: dict[str, dict[str | None, list[Sample]]] = defaultdict(lambda: defaultdict(list))
    for sample in samples:
        by_file[files[sample.slide_id]][masks.get(sample.slide_id)].append(sample)
    groups: Groups = []
    for by_mask in by_file.values():
        whole_slide = [sample for members in by_mask.values() for sample in members]
        groups += [whole_slide] if None in by_mask else by_mask.values()
    return [group for group in groups if len(group) > 1]


def leaks_through_copies(people: Groups) -> Iterator[str]:
    """The sheet's own patients were checked before, so what is found here comes from a file that is listed twice."""
    for slides in people:
        internal = [sample for sample in slides if sample.cohort is None]
        external = [sample for sample in slides if sample.cohort is not None]
        if internal and external:
            yield (
                f'{external[0].place}: slide "{external[0].slide_id}" is in the cohort "{external[0].cohort}", but its'
                f" patient shares a file with {listing((sample.slide_id for sample in internal), 3)}, which is not."
                " An external cohort must be unseen: take one of them off the sheet."
            )
        labelled = [sample for sample in slides if sample.cross_validated]
        if len({sample.fold for sample in labelled}) > 1:
            yield (
                f"{labelled[0].place}: {listing(sample.slide_id for sample in labelled)} are in different folds, but"
                " some are copies of one file. Keep one, or give them one fold."
            )
