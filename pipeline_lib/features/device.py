"""Choose the device and the precision."""

import warnings

import torch

from pipeline_lib.features.gpus import claim_a_gpu, is_granted_gpu
from pipeline_lib.study.errors import StudyError

REMEDY = 'See "Drivers" in docs/slurm.md for a build of PyTorch that suits it, or set "device: cpu".'


def choose_device(setting: str = "auto") -> torch.device:
    if setting == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        return torch.device("cuda")
    if setting == "cuda":
        raise StudyError('config, device: "cuda" is set, but PyTorch finds no usable GPU. Check the driver.')
    return torch.device("cpu")


def device_for_job(setting: str) -> torch.device:
    """A job that has a GPU first runs one kernel on it. If that fails, it stops, as the CPU would take days."""
    if setting == "cpu":
        return torch.device("cpu")
    claim_a_gpu()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if setting == "auto" and not (is_granted_gpu() or torch.cuda.is_available()):
            return torch.device("cpu")
        try:
            ones = torch.ones(8, 8, device="cuda")
            (ones @ ones).sum().item()
        except (RuntimeError, AssertionError) as error:  # a build without CUDA asserts
            causes = " ".join(
                str(cause).strip().partition("\n")[0] for cause in (error, *(each.message for each in caught))
            )
            raise StudyError(
                f"PyTorch {torch.__version__} cannot use this job's GPU ({causes[:400]}). {REMEDY}"
            ) from None
    return torch.device("cuda")


def has_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is slower than float32, so only real instructions count."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # No public function says so in all releases of PyTorch.
    checks = (getattr(torch.cpu, name, bool) for name in ("_is_avx512_bf16_supported", "_is_amx_tile_supported"))
    return any(check() for check in checks)


def choose_precision(setting: str, device: torch.device, *, on_gpu: str = "float16") -> str:
    if setting != "auto":
        return setting
    if device.type == "cuda":
        return on_gpu if has_bfloat16(device) else "float16"
    return "bfloat16" if has_bfloat16(device) else "float32"
