"""Open the study that `snakemake` would run here with the same options."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import yaml

from pipeline_lib.planning.study import Study
from pipeline_lib.study.config import read_config
from pipeline_lib.study.errors import StudyError
from pipeline_lib.study.samples import read_sheet

SNAKEFILES = (Path("Snakefile"), Path("workflow/Snakefile"))
DEFAULT_CONFIG = Path("config/config.yaml")


def open_study(configfile: Sequence[Path], config: Sequence[str], *, targets: Collection[str] = ("report",)) -> Study:
    files = [*_always_read(), *configfile] or [DEFAULT_CONFIG]
    settings = read_config(*files, overrides=dict(map(_key_and_value, config)))
    return Study(settings, read_sheet(settings), targets=targets)


def _always_read() -> list[Path]:
    """A study folder's Snakefile names its config, and Snakemake merges any other into that."""
    snakefile = next((path for path in SNAKEFILES if path.exists()), None)
    text = snakefile.read_text(encoding="utf-8") if snakefile else ""
    return [Path(name) for name in re.findall(r"""^configfile:\s*["'](.+?)["']""", text, re.MULTILINE)]


def _key_and_value(entry: str) -> tuple[str, object]:
    key, equals, value = entry.partition("=")
    try:
        if equals:
            return key, yaml.safe_load(value)
    except yaml.YAMLError:
        pass
    raise StudyError(f'--config: "{entry}" is not KEY=VALUE with a YAML value. Write it as for snakemake.')
