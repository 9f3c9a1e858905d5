"""After any fault, the next run ends with the tables of an undisturbed one."""

import errno
import os
import random
import re
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from pipeline_lib.stages import batches
from pipeline_lib.steps.slides import PendingSlide
from pipeline_lib.study.errors import SlideError, StudyError
from studies import BIN, slide_study

AS_ROOT = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
CLUSTER = Path(__file__).with_name("slurm-cluster.sh")


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    study = slide_study(tmp_path_factory.mktemp("faults") / "study")
    study.run()
    return study.tables()


def test_twenty_kills(tmp_path, undisturbed):
    study, moments, kills = slide_study(tmp_path / "study"), random.Random(0), 0
    while kills < 20:
        # A random time after a random job has ended, so that the kills spread over all stages on any machine.
        process = subprocess.Popen(
            [BIN / "snakemake", "--printshellcmds"],
            cwd=study.folder,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        awaited = moments.choice(["rule ", "Finished", "Finished"])
        next((line for line in process.stderr if awaited in line), None)
        time.sleep(moments.uniform(0, 2.5))
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        kills += process.wait() == -signal.SIGKILL
        assert process.returncode in (0, -signal.SIGKILL), process.stderr.read()
        if process.returncode == 0:
            assert study.tables() == undisturbed
            shutil.rmtree(study.folder / "results")
        shutil.rmtree(study.folder / ".snakemake/locks", ignore_errors=True)  # what --unlock does
    study.run()
    assert study.tables() == undisturbed


@pytest.mark.slow
@AS_ROOT
def test_a_full_disk(tmp_path, undisturbed):
    study = slide_study(tmp_path / "study")
    (results := study.folder / "results").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2200k", "tmpfs", results], check=True)
    try:
        assert "No space left" in study.run(succeeds=False)
        assert 0 < len(study.stores()) < 12
        subprocess.run(["mount", "-o", "remount,size=200m", results], check=True)
        study.run("concepts")
        assert study.tables() == {name: undisturbed[name] for name in study.tables()}
    finally:
        subprocess.run(["umount", results], check=True)


@pytest.mark.parametrize(
    ("faults", "outcome"),
    [
        ([OSError(errno.EIO, "I/O error")] * 2, "done"),
        ([OSError(errno.EIO, "I/O error")] * 3, StudyError),
        ([SlideError("unreadable", "")], "done"),
    ],
)
def test_a_passing_read_error_is_retried_and_never_blamed_on_the_slide(tmp_path, monkeypatch, faults, outcome):
    def work(_):
        if faults:
            raise faults.pop()
        return "done"

    monkeypatch.setattr(batches, "PAUSES", (0, 0))
    (tmp_path / "s").touch()
    result = batches._with_retries(lambda: work)(
        PendingSlide(slide_id="s", place="", key="", files={"path": tmp_path / "s"}, patches=1)
    )
    assert result == outcome or type(result) is outcome


@pytest.fixture
def cluster():
    if not shutil.which("sbatch"):
        pytest.skip("Slurm is not installed")
    with tempfile.TemporaryDirectory() as folder:  # a short path, for the sockets
        subprocess.run([CLUSTER, "start", folder], check=True)
        try:
            yield [CLUSTER, "exec", folder]
        finally:
            subprocess.run([CLUSTER, "stop", folder], check=True)


@AS_ROOT
def test_on_slurm_with_a_preempted_and_a_timed_out_job(tmp_path, undisturbed, cluster):
    def slurm(*command):
        return subprocess.run([*cluster, *command], capture_output=True, text=True).stdout

    study = slide_study(tmp_path / "study")
    profile = study.folder / "slurm/config.yaml"
    profile.write_text(profile.read_text().replace("# gres:", "gres:"))
    assert yaml.safe_load(profile.read_text())["set-resources"]["train_fold"]["gres"] == "gpu:1"
    with (tmp_path / "log").open("w") as log:
        # The cluster has no network. The undisturbed run has put the weights in the cache.
        process = subprocess.Popen(
            [*cluster, BIN / "snakemake", "--profile", "slurm"], cwd=study.folder, stdout=log, stderr=log
        )
        hit, deadline = [], time.monotonic() + 800
        while process.poll() is None and time.monotonic() < deadline:
            running = [
                job for job in slurm("squeue", "-h", "-p", "gpu", "-t", "R", "-o", "%i").split() if job not in hit
            ]
            if running and not hit:
                study.configure(results="elsewhere", seed=1, tiles={"size": 32})  # the jobs must not notice
                study.edit_sheet(lambda rows: rows[:1])
                slurm("sbatch", "-p", "owner", "--exclusive", "--gres=gpu:2", "-o", "/dev/null", "--wrap", "true")
                hit.append(running[0])
            elif running and len(hit) == 1:  # frozen, and then out of time
                slurm("scancel", "--full", "--signal=STOP", running[0])
                slurm("scontrol", "update", f"JobId={running[0]}", "EndTime=now+1")
                hit.append(running[0])
            time.sleep(0.5)
        process.kill()
    assert process.returncode == 0, (tmp_path / "log").read_text()[-5000:]
    assert study.tables() == undisturbed
    jobs = [line.split("|") for line in slurm("squeue", "-h", "-t", "all", "-S", "i", "-o", "%k|%P|%T|%m").splitlines()]
    on_gpu = {
        re.match(r"rule_(\w+?)(_wildcards|$)", comment)[1] for comment, partition, *_ in jobs if partition == "gpu"
    }
    assert on_gpu == {"embed_slides", "train_fold"}
    assert not [comment for comment, *_ in jobs if comment.startswith(("rule_cohort", "rule_report"))], "not grouped"
    attempts = [(state, memory) for comment, _, state, memory in jobs if "embed_slides" in comment]
    assert [state for state, _ in attempts] == ["PREEMPTED", "TIMEOUT", "COMPLETED"] and len(
        {memory for _, memory in attempts}
    ) == 3
