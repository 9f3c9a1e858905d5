"""A package's model card."""

import re

import jinja2

from pipeline_lib.endpoints.statistics import statistics_for
from pipeline_lib.features.backbones import backbone_for
from pipeline_lib.steps.analysis import Packaging
from pipeline_lib.steps.package import Package
from pipeline_lib.study.settings.training import title_of


def model_card(package: Package, settings: Packaging, *, measures_shift: bool) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline_lib.package", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=_as_text,
    )
    environment.filters |= {"model": title_of, "number": lambda value: "–" if value is None else f"{value:.2f}"}
    return environment.get_template("model_card.md").render(
        package=package,
        settings=settings,
        backbone=settings.features and backbone_for(settings.features),
        statistics={name: statistics_for(part.record) for name, part in settings.endpoints.items()},
        measures_shift=measures_shift,
    )


def _as_text(value: object) -> str:
    """Users' names must not turn into links, tables or HTML."""
    return re.sub(r"([\\`*_<\[\]|&])", r"\\\1", " ".join(str(value).splitlines()))
