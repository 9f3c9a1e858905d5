"""A study's endpoints, each with the cases that take part in it and their targets."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from pipeline_lib.study.columns import endpoint_column
from pipeline_lib.study.config import Config
from pipeline_lib.study.errors import listing, suggestion
from pipeline_lib.study.names import likely_positive
from pipeline_lib.study.package_files import read_package
from pipeline_lib.study.patients import grouped
from pipeline_lib.study.samples import Sample
from pipeline_lib.study.selection import group_problems, new_names
from pipeline_lib.study.settings.endpoints import ClassSettings, NumberSettings, SurvivalSettings
from pipeline_lib.tables.values import name_key, named, natural_order, setting_key

MOST_CLASSES, MANY_NUMBERS = 50, 12
FEWEST_VALUES_PER_FOLD = 3


def counted(samples: Sequence[Sample]) -> str:
    slides, patients = len(samples), len({sample.patient_id for sample in samples})
    return f"{slides:,} slide{'s' * (slides != 1)} of {patients:,} patient{'s' * (patients != 1)}"


def sheet_positive(config: Config, samples: Sequence[Sample]) -> str | None:
    """Of the sheet's own `label`, whichever endpoints there are."""
    classes = natural_order(sample.label for sample in samples if sample.label and sample.cohort is None)
    return named(config.positive, classes) or (config.positive if config.package else likely_positive(classes))


class Endpoint(ABC):
    """`samples` are copies, whose `label` and `target` are this endpoint's."""

    classes: list[str]
    positive: str | None

    def __init__(self, name: str, config: Config, samples: Sequence[Sample]) -> None:
        self.name, self.config, self.settings = name, config, config.all_endpoints[name]
        self.place = f"config, endpoints.{name}" if config.endpoints else config.samples
        self.samples = [replace(sample, label=None) for sample in samples if name not in sample.left_out_of]
        self.packaged = read_package(Path(config.package))["endpoints"][name] if config.package else None
        self._set_targets([sample for sample in samples if name not in sample.left_out_of])
        if self.packaged:
            self.classes, self.positive = self.packaged["classes"], self.packaged["positive"]
        self._left_out = len(samples) - len(self.samples)
        self.cross_validated = [sample for sample in self.samples if sample.cross_validated]
        own_columns = set(map(name_key, self.settings.columns.values()))
        self.covariates = [column for column in config.covariates_of(name) if name_key(column) not in own_columns]

    def _cell(self, sample: Sample, role: str) -> Any:
        if not self.config.endpoints:
            return getattr(sample, role)
        return sample.outcomes.get(endpoint_column(self.name, role))

    def _set_targets(self, given: Sequence[Sample]) -> None:
        for sample, original in zip(self.samples, given):
            cells = tuple(self._cell(original, role) for role in self.settings.roles)
            sample.target = None if None in cells else cells

    @property
    def explained_classes(self) -> list[str]:
        """Those that get a headline."""
        return [self.positive] if self.positive else []

    @abstractmethod
    def problems(self, folds: int) -> Iterator[str]:
        """With its values."""

    def unknown_values(self) -> Iterator[str]:
        """Those that the models cannot have learnt."""
        return iter(())

    @abstractmethod
    def shortages(self, folds: int, unit: str) -> Iterator[str]:
        """Where too few of the `unit`, such as patients or sites, have a value to fill the folds."""

    @abstractmethod
    def _describe_targets(self) -> Iterator[str]: ...

    def description(self) -> Iterator[str]:
        """What is about to be learnt."""
        if self.config.endpoints:
            left_out = f" {self._left_out:,} slide(s) take no part." * bool(self._left_out)
            yield f'Endpoint "{self.name}", from {listing(self.settings.columns.values())}.{left_out}'
        lines = [] if self.packaged else list(self._describe_targets())
        if self.packaged:
            known = [sample for sample in self.samples if sample.target]
            lines.append(f"With a value in {listing(self.settings.columns.values())}: {counted(known)}.")
        if unlabelled := [sample for sample in self.samples if sample.target is None and sample.cohort is None]:
            lines.append(f"Without a {' and '.join(self.settings.roles)}: {counted(unlabelled)}.")
        for members in grouped((sample for sample in self.samples if sample.cohort), "cohort"):
            lines.append(f'External cohort "{members[0].cohort}": {counted(members)}.')
        yield from (f"{'  ' * bool(self.config.endpoints)}{line}" for line in [*lines, *self._describe_follow_up()])

    def _describe_follow_up(self) -> Iterator[str]:
        followed = (sample for sample in self.samples if sample.time is not None)
        if events := {sample.patient_id: sample.event for sample in followed if sample.event is not None}:
            yield f"Survival: {len(events):,} patients, {sum(events.values()):,} with an event."


def _count(samples: Sequence[Sample], unit: str) -> tuple[int, str]:
    count = len({getattr(sample, unit) for sample in samples})
    return count, f"{count} {unit.removesuffix('_id')}(s)"


class ClassEndpoint(Endpoint):
    settings: ClassSettings

    def _set_targets(self, given: Sequence[Sample]) -> None:
        self._labels = [self._cell(sample, "label") for sample in given]
        merged = {setting_key(name): name for name in self.settings.merge} | new_names(self.settings.merge)
        for sample, label in zip(self.samples, self._labels):
            sample.label = merged.get(setting_key(label), label) if label and merged else label
        self.classes = natural_order(sample.label for sample in self.samples if sample.label and not sample.cohort)
        if self.packaged:
            self.classes = self.packaged["classes"]
            for sample in self.samples:
                sample.label = named(sample.label, self.classes) or sample.label
        self._chosen = named(self.settings.positive or self.config.positive, self.classes)
        self.positive = self._chosen or likely_positive(self.classes)
        numbers = {name: number for number, name in enumerate(self.classes)}
        for sample in self.samples:
            sample.target = (numbers.get(sample.label, -1),) if sample.label else None

    @property
    def explained_classes(self) -> list[str]:
        if self.packaged:
            return self.packaged["explained_classes"]
        return self.classes if len(self.classes) > 2 and not self._chosen else super().explained_classes

    def _regression_hint(self) -> str | None:
        if len(self.classes) < MANY_NUMBERS or not all(
            re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", name, re.I) for name in self.classes
        ):
            return None
        column = self.settings.label
        return (
            f'{self.place}: "{column}" holds {len(self.classes)} different numbers, each taken as a class. For'
            f" regression, set endpoints: {{{self.name}: {{value: {column}}}}}."
        )

    def problems(self, folds: int) -> Iterator[str]:
        classes, settings = self.classes, self.settings
        labels = (label for label in self._labels if label)
        yield from group_problems(f"endpoints.{self.name}.merge", settings.merge, labels)
        if (hint := self._regression_hint()) and (
            len(classes) > MOST_CLASSES or any(self.shortages(folds, "patient_id"))
        ):
            yield hint
            return
        if not 2 <= len(classes) <= MOST_CLASSES:
            found = f'"{settings.label}" has {len(classes)} class(es), {listing(classes)}'
            yield f"{self.place}: {found}. Give 2 to {MOST_CLASSES}."
            return
        if settings.positive is not None and self._chosen is None:
            key = f"endpoints.{self.name}.positive" if self.config.endpoints else "positive"
            hint = suggestion(settings.positive, classes)
            yield f'config, {key}: no slide has the label "{settings.positive}". {hint}'
        yield from self.unknown_values()

    def unknown_values(self) -> Iterator[str]:
        for sample in self.samples:
            if sample.label is not None and sample.label not in self.classes:
                hint = suggestion(sample.label, self.classes)
                yield f'{sample.place}: no training slide has the label "{sample.label}". {hint}'

    def shortages(self, folds: int, unit: str) -> Iterator[str]:
        for label in self.classes:
            count, found = _count([sample for sample in self.cross_validated if sample.label == label], unit)
            if count < folds:
                yield (
                    f'{self.place}: class "{label}" has {found}, too few to be in each of {folds} folds. Use fewer'
                    " folds, or merge or blank the class."
                )

    def _describe_targets(self) -> Iterator[str]:
        for name in self.classes:
            members = [sample for sample in self.cross_validated if sample.label == name]
            yield f'Class "{name}": {counted(members)}.{" This class is explained." * (name == self.positive)}'
        yield from filter(None, [self._regression_hint()])


class SurvivalEndpoint(Endpoint):
    settings: SurvivalSettings
    classes, positive = ["low risk", "high risk"], "high risk"

    def _set_targets(self, given: Sequence[Sample]) -> None:
        super()._set_targets(given)
        self._half_known = 0
        for sample, original in zip(self.samples, given):
            sample.time, sample.event = self._cell(original, "time"), self._cell(original, "event")
            self._half_known += (sample.time is None) != (sample.event is None)

    def problems(self, folds: int) -> Iterator[str]:
        if len({sample.time for sample in self.cross_validated}) < 2:
            yield f'{self.place}: every patient has the same "{self.settings.time}". Check the column.'

    def shortages(self, folds: int, unit: str) -> Iterator[str]:
        count, found = _count([sample for sample in self.cross_validated if sample.event], unit)
        if count < folds:
            yield (
                f"{self.place}: {found} with an event are too few to be in each of {folds} folds. Check the coding of"
                f' "{self.settings.event}", or use fewer folds.'
            )

    def _describe_targets(self) -> Iterator[str]:
        yield f"To learn from: {counted(self.cross_validated)}."
        if self._half_known:
            yield f"{self._half_known:,} slide(s) have only one of time and event, and count as having neither."


class NumberEndpoint(Endpoint):
    settings: NumberSettings

    def _set_targets(self, given: Sequence[Sample]) -> None:
        super()._set_targets(given)
        self.classes = [f"{side} {self.settings.value}" for side in ("low", "high")]
        self.positive = self.classes[1]

    @property
    def _values(self) -> list[float]:
        return [sample.target[0] for sample in self.cross_validated if sample.target]

    def problems(self, folds: int) -> Iterator[str]:
        if len(set(self._values)) < 2:
            yield f'{self.place}: every case has the same "{self.settings.value}". Check the column.'

    def shortages(self, folds: int, unit: str) -> Iterator[str]:
        for name, needed in ((unit, folds), ("patient_id", FEWEST_VALUES_PER_FOLD * folds)):
            count, found = _count(self.cross_validated, name)
            if count < needed:
                yield f"{self.place}: {found} with a value are too few for {folds} folds. Use fewer folds."
                return

    def _describe_targets(self) -> Iterator[str]:
        values = self._values
        spread = f"from {min(values):g} to {max(values):g}, median {median(values):g}"
        yield f"Numbers: {counted(self.cross_validated)}, {spread}."


KINDS: dict[str, type[Endpoint]] = {"classes": ClassEndpoint, "survival": SurvivalEndpoint, "numbers": NumberEndpoint}


def endpoints_of(config: Config, samples: Sequence[Sample]) -> dict[str, Endpoint]:
    """Those with a case to learn from, and all that the config names. Each gets the study's follow-up."""
    endpoints = {name: KINDS[own.kind](name, config, samples) for name, own in config.all_endpoints.items()}
    followed_up = [each for each in endpoints.values() if isinstance(each, SurvivalEndpoint)]
    if followed_up and not has_survival(samples):
        follow_up = {sample.slide_id: (sample.time, sample.event) for sample in followed_up[0].samples}
        for endpoint in (each for each in endpoints.values() if each not in followed_up):
            for sample in endpoint.samples:
                sample.time, sample.event = follow_up.get(sample.slide_id, (None, None))
    return {
        name: each
        for name, each in endpoints.items()
        if config.endpoints or config.package or any(sample.target for sample in each.samples)
    }


def has_survival(samples: Sequence[Sample]) -> bool:
    return any(sample.time is not None and sample.event is not None for sample in samples)
