"""Spot Slurm settings under which Snakemake waits for ever."""

import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

import yaml

SLOWEST_POLL_SECONDS = 180


def slurm_warnings(profile: Path) -> list[str]:
    if not (profile.exists() and shutil.which("scontrol")):
        return []
    settings = yaml.safe_load(profile.read_bytes())
    return profile_warnings(settings, _ask("scontrol", "show", "config"), _ask("sinfo", "-h", "-o", "%R").split())


def _ask(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=5, check=False).stdout
    except subprocess.TimeoutExpired:
        return ""


def profile_warnings(profile: dict[str, Any], cluster_config: str, partitions: list[str]) -> list[str]:
    warnings = []
    if profile.get("slurm-status-command") != "squeue":
        warnings.append(
            "slurm/config.yaml: with sacct, a cancelled job is waited for without end. Set slurm-status-command:"
            " squeue."
        )
    elif (age := re.search(r"MinJobAge\s*=\s*(\d+)", cluster_config)) and 0 < int(age[1]) <= SLOWEST_POLL_SECONDS:
        warnings.append(
            f"Slurm forgets finished jobs after {age[1]} s (MinJobAge), and Snakemake may then wait for them without"
            " end. Ask your administrator for 300 s or more."
        )
    requests = [profile.get("default-resources", {}), *profile.get("set-resources", {}).values()]
    wanted = {
        name
        for request in requests
        if isinstance(request, dict)
        for name in str(request.get("slurm_partition", "")).split(",")
    }
    for name in sorted(wanted - {"", *partitions}) if partitions else []:
        warnings.append(f'slurm/config.yaml: this cluster has no partition "{name}". It has {", ".join(partitions)}.')
    return warnings
