"""Which GPUs this machine or this job has. The Snakefile asks too, so nothing here imports torch."""

import fcntl
import os
import shutil
import subprocess
import time
from itertools import cycle
from pathlib import Path

GRANTS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "CUDA_VISIBLE_DEVICES")
NONE = ("", "-1", "NoDevFiles")
SHARED_GPUS, LOCKS = "SLIDELOGIC_GPUS", "SLIDELOGIC_GPU_LOCKS"
"""In the environment of local jobs: the GPUs that they share, and the folder with a lock for each."""


def is_granted_gpu() -> bool:
    return any(os.environ.get(name, "") not in NONE for name in GRANTS)


def local_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [] if visible in NONE else visible.replace(" ", "").split(",")
    if not shutil.which("nvidia-smi"):
        return []
    listed = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True)
    return [] if listed.returncode else listed.stdout.split()


def claim_a_gpu() -> None:
    """Without a cluster, a job takes the first GPU that no other job holds. Its lock ends with its process."""
    for gpu in cycle(filter(None, os.environ.pop(SHARED_GPUS, "").split(","))):
        lock = os.open(Path(os.environ[LOCKS], gpu.replace("/", "-")), os.O_CREAT | os.O_WRONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            time.sleep(0.05)
        else:
            os.environ["CUDA_VISIBLE_DEVICES"] = gpu
            return
