"""Choose the device and the precision."""

import logging
import os
import signal

import torch

from pipeline_lib.study.errors import StudyError

GPU_GRANTS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "CUDA_VISIBLE_DEVICES")
LONGEST_CRAWL_SECONDS = 600


def choose_device(setting: str = "auto") -> torch.device:
    if setting == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        return torch.device("cuda")
    if setting == "cuda":
        raise StudyError('config, device: "cuda" is set, but PyTorch finds no usable GPU. Check the driver.')
    return torch.device("cpu")


def device_for_job(setting: str) -> torch.device:
    """A job that was given a GPU and cannot use it says so, and may finish on the CPU only if that is quick."""
    device = choose_device(setting)
    granted = any(os.environ.get(name, "") not in ("", "-1", "NoDevFiles") for name in GPU_GRANTS)
    if granted and setting == "auto" and device.type == "cpu":
        fault = "This job was given a GPU that PyTorch cannot use"
        logging.warning("%s. It goes on with the CPU for at most %d minutes.", fault, LONGEST_CRAWL_SECONDS // 60)

        def stop(*_: object) -> None:
            raise StudyError(f'{fault}. Check the driver and the CUDA build of PyTorch, or set "device: cpu".')

        signal.signal(signal.SIGALRM, stop)
        signal.alarm(LONGEST_CRAWL_SECONDS)
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is slower than float32, so only real instructions count."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def choose_precision(setting: str, device: torch.device, *, on_gpu: str = "bfloat16") -> torch.dtype:
    if setting == "auto" and device.type == "cuda":
        setting = on_gpu if has_bfloat16(device) else "float16"
    elif setting == "auto":
        setting = "bfloat16" if has_bfloat16(device) else "float32"
    return getattr(torch, setting)
