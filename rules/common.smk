# The plan of this run, and the helpers that turn it into jobs.

import json
import os
import re
import shlex
import sys
from pathlib import Path

from snakemake.cli import get_argument_parser

import pipeline_lib
from pipeline_lib.study.config import parse_config
from pipeline_lib.study.errors import StudyError
from pipeline_lib.study.files import remove
from pipeline_lib.study.plan import Plan
from pipeline_lib.study.planning import make_plan
from pipeline_lib.study.published import withdraw_outdated
from pipeline_lib.study.resources import Requests

FINAL_RESULTS = []
PLAN_VARIABLE = "SLIDELOGIC_PLAN"
NO_JOBS = "(?!)"
ENVIRONMENT = str(pipeline_lib.root() / "envs" / "slidelogic.yaml")


def plan_of_this_run():
    """Jobs on the cluster read the plan that Snakemake saved, so editing the study cannot confuse a running one."""
    if not workflow.is_main_process:
        return Plan.load(Path(os.environ[PLAN_VARIABLE]))
    # Snakemake tells a workflow its targets only after parsing it, and here they decide what is validated.
    asked, _ = get_argument_parser().parse_known_args(sys.argv[1:] if "snakemake" in sys.argv[0] else [])
    targets = list(asked.targets or [])
    named = {*(asked.forcerun or []), *(targets if asked.force else [])}
    # Days of embedding are repeated only when asked for by name.
    forced = named | ({"tiles", "concepts", "train"} if asked.forceall else set())
    try:
        return make_plan(parse_config(config), targets=[*targets, *(named if targets else [])], forced=forced)
    except StudyError as error:
        sys.exit(str(error))


PLAN = plan_of_this_run()
REQUESTS = Requests(PLAN)
# Short jobs that follow each other share one allocation. Many shards are worth a queue slot each.
SMALL_STUDY = len(PLAN.shards) == 1


def begin(log):
    PLAN.save()
    os.environ[PLAN_VARIABLE] = str(PLAN.file)
    if workflow.dag_settings.targets != {"check"}:
        withdraw_outdated(PLAN)


# `onstart:` is ignored in a module, and a study folder uses this workflow as one.
workflow._onstart = begin
workflow._onsuccess = lambda log: remove(PLAN.run_folder)


def forcing(stage, *workers):
    """An input function without files. It makes `--forcerun <stage>` reach the rules that do the stage's work."""

    def force(wildcards):
        if stage in PLAN.forced:
            workflow.dag.forcerules.update(rule for rule in workflow.rules if rule.name.endswith(workers))
        return []

    return force


class Command:
    """Not a string, so that Snakemake does not rerun finished work when the installation moves."""

    def __init__(self, *words):
        self.words = words

    def __str__(self):
        return shlex.join(map(str, self.words))


class Jobs:
    """One rule's jobs: each one's output file, and the arguments of its script."""

    def __init__(self, script, jobs, request=None, *, final=False, threaded=False, hosted=False):
        """A `final` result is never made again once it exists, whatever happens to the files it was made from."""
        self.script, self.request, self.threaded, self.hosted = script, request, threaded, hosted
        self.files = [str(path) for path in jobs]
        self.suffix = Path(self.files[0]).suffix if jobs else f".{script}"
        self.arguments = {
            str(Path(path).relative_to(PLAN.results).with_suffix("")): arguments
            for path, arguments in jobs.items()
            if not final or str(path) in PLAN.unfinished
        }
        self.names = "|".join(map(re.escape, self.arguments)) or NO_JOBS
        self.output = str(PLAN.results / "{job}") + self.suffix
        self.log = str(PLAN.results / "logs" / "{job}.log")

    def of(self, wildcards):
        return self.arguments[wildcards.get("job") or next(iter(self.arguments))]

    def each(self, files_for):
        """An input function, from a function of the job's arguments."""
        return lambda wildcards: [str(path) for path in files_for(**self.of(wildcards))]

    def command(self, wildcards, threads):
        in_conda = any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method)
        arguments = self.of(wildcards) | ({"threads": threads} if self.threaded else {})
        script = pipeline_lib.root() / "scripts" / f"{self.script}.py"
        # A detector's environment is for the detector: the script that calls it runs as Snakemake does.
        python = "python" if in_conda and not self.hosted else sys.executable
        return Command(python, script, PLAN.file, json.dumps(arguments))

    def threads(self, wildcards):
        return self.request(**self.of(wildcards)).threads

    def mem_mb(self, wildcards, attempt):
        return self.request(**self.of(wildcards)).mem_mb(attempt)

    def runtime(self, wildcards, attempt):
        return self.request(**self.of(wildcards)).runtime(attempt)


def batch_jobs(script, kind, request, **options):
    batches = range(len(PLAN.batches[kind]))
    return Jobs(script, {PLAN.receipt(f"{kind}-{batch}"): {"batch": batch} for batch in batches}, request, **options)


def shard_jobs(script, kind, combinations, request):
    """One job for each shard of each combination of arguments, such as a model and a map."""
    jobs = {
        path: arguments | {"shard": shard}
        for arguments in combinations
        for shard, path in enumerate(PLAN.shard_files(kind, *arguments.values()))
    }
    return Jobs(script, jobs, request)


def fit_jobs(script, names):
    return Jobs(script, {PLAN.fitted(name): {"name": name} for name in names}, REQUESTS.fitting, final=True)


def detection_receipts(name):
    return [PLAN.receipt(f"cells-{name}-{batch}") for batch in range(len(PLAN.batches[f"cells/{name}"]))]


def detection_jobs(names, **options):
    jobs = {path: {"name": name, "batch": at} for name in names for at, path in enumerate(detection_receipts(name))}
    return Jobs("detect_cells", jobs, REQUESTS.detecting, threaded=True, **options)


def detector_environment(wildcards):
    settings = PLAN.config.concepts[RUNNING.of(wildcards)["name"]]
    if settings.environment:
        return str(Path(settings.environment).absolute())
    return str(Path(ENVIRONMENT).with_name("cellvit.yaml")) if settings.command == "cellvit" else ENVIRONMENT


def stage_job(script, stage):
    return Jobs(script, {PLAN.stamp(stage): {}}, REQUESTS.summary)


def stage_log(stage):
    return str(PLAN.results / "logs" / f"{PLAN.stamp(stage).stem}.log")


def published(stage, *tables):
    """A stage's stamp and its main tables, which `all` asks for and `snakemake --report` shows."""
    files = [str(PLAN.stamp(stage)), *(str(PLAN.table(name)) for name in tables)]
    FINAL_RESULTS.extend(files)
    captions = pipeline_lib.root() / "workflow" / "captions"
    for at, name in enumerate(tables, 1):
        files[at] = report(files[at], caption=str(captions / f"{name}.rst"), category=stage, labels={"table": name})
    return files
