import os
import subprocess
import sys

import pytest
import torch

from pipeline_lib.features import gpus
from pipeline_lib.features.device import device_for_job
from pipeline_lib.features.precision import agreed_precision, stored_precision
from pipeline_lib.study.errors import StudyError
from studies import bag_study

WITHOUT_GPU = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU works here")


@WITHOUT_GPU
def test_a_job_that_cannot_use_its_gpu_stops_at_once_with_the_cause(monkeypatch):
    assert device_for_job("auto").type == "cpu"
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    assert device_for_job("cpu").type == "cpu"
    with pytest.raises(StudyError, match=r"(?i)cannot use this job's GPU \(.*(driver|cuda).*device: cpu"):
        device_for_job("auto")


def test_a_gpu_without_kernels_is_named(monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nmore")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    with pytest.raises(StudyError, match="no kernel image"):
        device_for_job("auto")


def test_each_local_job_claims_another_gpu_and_frees_it_when_it_ends(tmp_path):
    def job():
        claim = "import os; from pipeline_lib.features.gpus import claim_a_gpu; claim_a_gpu()"
        code = f"{claim}; print(os.environ['CUDA_VISIBLE_DEVICES'], flush=True); input()"
        shared = {gpus.SHARED_GPUS: "3,5", gpus.LOCKS: str(tmp_path)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = subprocess.Popen([sys.executable, "-c", code], env=os.environ | shared, **pipes)
        return process, process.stdout.readline().strip()

    (first, one), (second, other) = job(), job()
    second.communicate("\n")
    third, again = job()
    for process in (first, third):
        process.communicate("\n")
    assert (one, other, again) == ("3", "5", "5")


def test_on_a_cluster_only_jobs_that_ask_for_a_gpu_demand_one(tmp_path):
    study = bag_study(tmp_path, device="cuda")
    study.run("features")
    jobs = study.run("-n", "-p", "--profile", "slurm").split("\nrule ")
    demanding = {job.partition(":")[0] for job in jobs if "--device cuda" in job}
    assert demanding == {job.partition(":")[0] for job in jobs if "gpu=1" in job} == {"train_fold"}


def test_a_set_keeps_the_precision_of_most_of_its_stores_or_of_its_first_job(tmp_path):
    assert stored_precision(tmp_path) is None
    assert [agreed_precision(tmp_path / "run", own) for own in ("float16", "float32")] == ["float16"] * 2
    for name, precision in zip("abc", ("bfloat16", "float32", "bfloat16")):
        (tmp_path / f"{name}.zarr").mkdir()
        (tmp_path / f"{name}.zarr/zarr.json").write_text(f'{{"attributes": {{"precision": "{precision}"}}}}')
    assert stored_precision(tmp_path) == "bfloat16"
