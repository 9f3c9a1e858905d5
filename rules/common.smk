# The study of this run, and the helpers that all rules use.

import gc
import json
import logging
import os
import shlex
import sys
from functools import cache, partial
from pathlib import Path

import pipeline_lib
from pipeline_lib.cluster.requests import Requests
from pipeline_lib.planning.drafts import Drafts, write_draft
from pipeline_lib.planning.study import Study, shard_count
from pipeline_lib.steps.manifest import Manifest
from pipeline_lib.study.config import parse_config
from pipeline_lib.study.endpoints import endpoints_of, has_survival
from pipeline_lib.study.errors import StudyError
from pipeline_lib.study.samples import read_sheet
from pipeline_lib.study.validation import stages_for
from pipeline_lib.terminal.log_filter import RunDisplay

ROOT = pipeline_lib.root()
ENVIRONMENT = str(ROOT / "envs" / "slidelogic.yaml")

# A cluster job parses these files again, perhaps after the study was edited. So only the main process reads the config
# and the sheet. A job reads its settings file, and gets the few values that shape the rules from its environment.
if workflow.is_main_process:
    try:
        CONFIG = parse_config(config)
        SHEET = read_sheet(CONFIG)
    except StudyError as error:
        sys.exit(str(error))
    endpoints = endpoints_of(CONFIG, SHEET.samples).values()
    followed_up = any(has_survival(endpoint.samples) for endpoint in endpoints)
    shape = [CONFIG.results, CONFIG.package, CONFIG.device, bool(endpoints), followed_up, len(SHEET.samples)]
    os.environ.update(SLIDELOGIC_STUDY=json.dumps(shape))
RESULTS, PACKAGE, DEVICE, HAS_LABELS, HAS_SURVIVAL, SLIDE_COUNT = json.loads(os.getenv("SLIDELOGIC_STUDY"))
SHARDS = range(shard_count(SLIDE_COUNT))

# Short jobs that follow each other share one allocation. Many shards are worth a queue slot each.
MAP_GROUP, CONCLUDE_GROUP = ("map", "conclude") if len(SHARDS) == 1 else (None, None)


wildcard_constraints:
    endpoint=r"\w[\w-]*",
    model=r"\w[\w-]*",
    map=r"\w[\w-]*",
    digest=r"[0-9a-f]{12}",
    batch=r"\d+",
    shard=r"\d+",
    repeat=r"\d+",
    fold=r"\d+",


def results(path):
    return str(Path(RESULTS, path))


def after(output):
    """Wait for this output, but do not rerun because it is new. `ancient` alone would mark it for every rule."""
    return ancient(str(output))


def table(name, stage):
    """One of the main tables, which `snakemake --report` shows too."""
    caption = str(ROOT / "workflow" / "captions" / f"{name}.rst")
    return report(results(f"tables/{name}.tsv"), caption=caption, category=stage, labels={"table": name})


def stages_of_our_rules():
    """Each stage has its own file of rules."""
    files = {rule.name: Path(rule.snakefile) for rule in workflow.rules}
    return {name: file.stem for name, file in files.items() if file.parent.resolve() == (ROOT / "rules").resolve()}


@cache
def study():
    """Made when the first input function asks, as only then does Snakemake know the targets."""
    asked, stages = workflow.dag_settings, stages_of_our_rules()
    forced = {*asked.forcerun, *(asked.targets if asked.forcetargets else [])}
    targets = {stages.get(name, "all") for name in [*(asked.targets or ["all"]), *forced]}
    if asked.forceall:
        # Days of embedding are repeated only when asked for by name.
        forced |= {"tiles", "concepts", "train"}
    gc.disable()  # a large study makes a million objects that all stay, and each collection would go through them
    try:
        return Study(CONFIG, SHEET, targets=targets, forced=forced)
    except StudyError as error:
        sys.exit(str(error))
    finally:
        gc.freeze()
        gc.enable()


@cache
def drafts():
    return Drafts(study())


@cache
def sizes_in_manifest():
    return Manifest.read(Path(rules.gather_features.output.manifest)).sizes


def slide_sizes():
    return study().sizes if workflow.is_main_process else sizes_in_manifest()


def python(wildcards):
    """Conda jobs use their environment's interpreter, and all others the one that runs Snakemake."""
    in_conda = any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method)
    return "python" if in_conda else sys.executable


def run_step(wildcards, output):
    """Snakemake does not track a parameter that takes `output`, so moving the installation reruns nothing."""
    return shlex.join([python(wildcards), str(ROOT / "scripts" / "run_step.py")])


def run_step_outside_conda(wildcards, output):
    return shlex.join([sys.executable, str(ROOT / "scripts" / "run_step.py")])


def results_folder(wildcards, output):
    return RESULTS


def stages_asked_for():
    """A target that is a file or a single rule completes no stage."""
    stages = {"all", *stages_of_our_rules().values()}
    return stages_for(stages.intersection(workflow.dag_settings.targets or ["all"]))


def show_progress():
    """A dry run, --verbose and --printshellcmds get Snakemake's own output."""
    output = workflow.output_settings
    if not workflow.is_main_process or output.dryrun or output.verbose or output.printshellcmds:
        return
    short = ["slide_settings", "analysis_settings", "check", "check_slides", "download_weights", "gather_features"]
    short += ["download_detector", "tiles", "features", "tabulate_concepts", "concepts", "split", "train", "all"]
    stages = stages_of_our_rules() | dict.fromkeys(short)
    for handler in logger.handlers:
        if isinstance(handler, logging.StreamHandler) and not isinstance(handler, logging.FileHandler):
            show = partial(print, file=handler.stream, flush=True)
            handler.addFilter(RunDisplay(stages, stages_asked_for, Path(RESULTS), show))
