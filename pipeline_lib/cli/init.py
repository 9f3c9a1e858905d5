"""Start a study folder."""

import shutil
from pathlib import Path

from pipeline_lib import root
from pipeline_lib.study.errors import StudyError, listing

TEMPLATE = Path(__file__).parent / "template"


def init_study(folder: Path, *, demo: bool = False) -> None:
    files = {str(path.relative_to(TEMPLATE)): path for path in TEMPLATE.rglob("*") if path.is_file()}
    files |= {name: root() / name for name in ("slurm/config.yaml", "workflow/profiles/default/config.yaml")}
    if demo:
        files["config/config.yaml"] = root() / "config" / "config.yaml"
        del files["config/samples.tsv"]
    if taken := sorted(name for name in files if (folder / name).exists()):
        raise StudyError(f"{folder}: it already has {listing(taken)}. Choose another folder.")
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / name)
    if demo:
        write_demo(folder / "resources" / "demo")
    print(f"Wrote {folder}. There, {'' if demo else 'list your slides in config/samples.tsv and '}run: snakemake")


def write_demo(folder: Path, *, slides: int = 60, rule: str | None = None, seed: int = 0) -> None:
    from pipeline_lib.demo.study import PLANTED_RULE, generate_demo

    if (folder / "samples.tsv").exists():
        raise StudyError(f"{folder}: it already has a samples.tsv. Choose another folder.")
    sheet = generate_demo(folder, slides=slides, rule=rule or PLANTED_RULE, seed=seed)
    print(f"Wrote {sheet}: {slides} synthetic slides, labelled by the rule {rule or PLANTED_RULE}.")
