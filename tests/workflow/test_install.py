import os
import re
import runpy
import shlex
import subprocess
import sys
import zipfile

import pytest
import yaml

from pipeline_lib import root
from pipeline_lib.demo.bags import planted_bags, write_bags
from pipeline_lib.study.config import parse_config, read_config
from studies import BIN, QUICK, Study, slide_study

PAGES = [root() / "README.md", root() / "config/README.md", *sorted((root() / "docs").glob("*.md"))]


def blocks(language, pages=PAGES):
    return [block for page in pages for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def test_a_wheel_built_from_the_sdist_runs_a_study_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, root()], check=True, capture_output=True
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    prefix = ["env", f"PYTHONPATH={tmp_path / 'site'}"]
    subprocess.run([*prefix, BIN / "slidelogic", "init", tmp_path / "study"], check=True)
    write_bags(tmp_path / "study/config", planted_bags("a", list("abc"), count=18))
    output = Study(tmp_path / "study", **QUICK).run("--printshellcmds", prefix=prefix)
    assert str(tmp_path / "site/pipeline_lib/_bundle/scripts/run_step.py") in output
    assert (tmp_path / "study/results/report.html").exists() and (tmp_path / "study/slurm/config.yaml").exists()


def test_generated_files_are_current():
    for name, content in runpy.run_path(str(root() / "docs/generate.py"))["generated_files"]().items():
        assert (root() / name).read_text() == content, f"{name}: run `make generate`"


def test_every_config_in_the_manual_is_valid():
    given = [yaml.safe_load(block) for block in blocks("yaml")]
    # A package must exist to be named. Its own tests apply one by such a config.
    configs = [parse_config({"samples": "s"} | config) for config in given if "package" not in config]
    configs += [read_config(path) for path in (root() / "config").glob("*.yaml")]
    assert len(configs) > 10


def test_the_manuals_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())]
    assert links and [link for page, link in links if not (page.parent / link).exists()] == []


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A folder of slides and a table of labels, as the manual's reader has them."""
    folder = tmp_path_factory.mktemp("lab")
    slide_study(folder / "slides")
    (folder / "labels.csv").write_text(
        "slide,label\n" + "".join(f"s{at},{['no', 'yes'][at % 2]}\n" for at in range(12))
    )
    return folder


def test_the_manuals_commands(lab):
    folder, ran = lab, 0
    for line in (
        line
        for block in blocks("sh", [root() / "docs/first-study.md", root() / "docs/rerunning.md"])
        for line in block.splitlines()
    ):
        program, *arguments = shlex.split(line, comments=True)
        if program == "cd":
            folder = folder / arguments[0]
            Study(
                folder, **QUICK, tiles={"mpp": 1.0, "size": 64}, features={"backbone": "resnet18"}
            )  # its reader would edit it too
        elif program in ("snakemake", "slidelogic"):
            done = subprocess.run([BIN / program, *arguments], cwd=folder, capture_output=True, text=True)
            assert done.returncode == 0, line + done.stderr
            ran += 1
    assert ran > 8 and (folder / "results/report.html").exists()


def test_the_manuals_python(lab, monkeypatch):
    monkeypatch.chdir(lab)
    os.link(lab / "slides/s1.svs", lab / "slide.svs")
    names = {}
    for block in blocks("python", [root() / "docs/python.md"]):
        exec(block, names)
    assert len(names["store"]) > 0 and names["explanation"].rule == "a AND NOT b"
