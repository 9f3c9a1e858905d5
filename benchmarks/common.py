"""What the benchmarks share. Public data are found through SLIDELOGIC_DATA."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from pipeline_lib import root


def data(name: str) -> Path:
    if "SLIDELOGIC_DATA" not in os.environ:
        sys.exit("Set SLIDELOGIC_DATA to the folder of public data; see docs/benchmarks.md.")
    return Path(os.environ["SLIDELOGIC_DATA"]).absolute() / name


def best_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def measured(command: list[Any], cwd: Path | None = None) -> tuple[float, float, str]:
    """Seconds, peak megabytes of its largest process, and what it printed."""
    started = time.perf_counter()
    with subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(output[-3000:])
    return time.perf_counter() - started, usage.ru_maxrss / 1024, output


def tool_result(tool: str, slide: Path, backbone: Any, scratch: str, python: str = sys.executable) -> dict[str, Any]:
    output = measured([python, Path(__file__).with_name("embedders.py"), tool, slide, backbone, scratch])[2]
    return json.loads(output.partition("RESULT")[2].splitlines()[0])


def workflow(
    folder: Path, config: dict[str, Any], *arguments: str, checkout: Path | None = None
) -> tuple[float, float, str]:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    snakemake = Path(sys.executable).with_name("snakemake")
    program = ["env", f"PYTHONPATH={checkout}", snakemake] if checkout else [snakemake]
    snakefile = (checkout or root()) / "workflow/Snakefile"
    return measured([*program, *arguments, "-s", snakefile, "--configfile", "config.yaml"], folder)


def table(folder: Path, name: str) -> pd.DataFrame:
    return pd.read_csv(folder / "results" / "tables" / f"{name}.tsv", sep="\t")
