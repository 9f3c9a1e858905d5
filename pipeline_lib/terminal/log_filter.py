"""Turn the workflow engine's log records into progress, plain errors and a summary.

It filters the terminal only. The engine's own log file keeps every record, and users' own rules are shown as usual.
"""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pipeline_lib.terminal.progress import Progress

MENDABLE = "ERROR"
"""The level at which a job logs what the user can mend. Its own faults are CRITICAL."""
SUMMARISED = ("features", "train", "report", "package")
BOOKKEEPING = (
    *("Building DAG", "DAG of jobs", "Select jobs", "Updating checkpoint", "Job ", "Rules claiming", "Provided "),
    *("Using shell", "Assuming unrestricted", "host:", "Conda environments: ignored", "None"),
    *("Touching output", "Removing ", "Waiting for", "SLURM run ID", "Cleaning up SLURM"),
    *("Complete log", "Elapsed time", "Shutting down", "Will exit after"),
)
"""How the engine's messages start that tell a user nothing."""


class _Job(NamedTuple):
    rule: str
    logs: list[Path]
    local: bool
    started_at: float


class RunDisplay(logging.Filter):
    def __init__(
        self,
        stages: Mapping[str, str | None],
        asked_for: Callable[[], Collection[str]],
        results: Path,
        show: Callable[[str], None],
    ) -> None:
        """`stages` has each of our rules, with its stage, or None if its jobs are too short to count.

        `asked_for` gives the stages that this run brings up to date. The files of the others may be outdated.
        """
        super().__init__()
        self._stages, self._asked_for, self._results, self._print = stages, asked_for, results, show
        self._progress = Progress({}, self._show)
        self._jobs: dict[int, _Job] = {}
        self._shown: set[str] = set()
        self._explained: set[int] = set()
        """Failed jobs that have said why."""
        self._problems: list[str] = []
        self._ends_with_problems = False

    def _show(self, text: str) -> None:
        self._ends_with_problems = False
        self._print(text)

    def filter(self, record: logging.LogRecord) -> bool:
        event, fields = str(getattr(record, "event", "")), vars(record)
        if record.levelno >= logging.WARNING:
            return self._on_trouble(event, fields)
        if event == "run_info":
            self._expect(fields.get("stats", {}))
        elif event == "job_info":
            return self._on_start(fields)
        elif event == "job_finished":
            return self._on_finish(fields["job_id"])
        elif event == "progress" and fields["done"] == fields["total"]:
            self._summarise()
        elif record.getMessage().startswith("Nothing to be done"):
            self._show("Nothing to be done.")
            self._summarise()
            return False
        elif record.getMessage().startswith("Trying to restart"):
            return not self._explained
        return event == "shellcmd" or not (event or record.getMessage().startswith(BOOKKEEPING))

    def _expect(self, jobs_by_rule: Mapping[str, int]) -> None:
        jobs = Counter[str]()
        for rule, count in jobs_by_rule.items():
            if stage := self._stages.get(rule):
                jobs[stage] += count
        self._progress = Progress(jobs, self._show)

    def _on_start(self, fields: dict[str, Any]) -> bool:
        rule, retried = fields["rule_name"], fields["jobid"] in self._jobs
        if rule not in self._stages:
            return True
        self._jobs[fields["jobid"]] = _Job(rule, list(map(Path, fields["log"])), fields["local"], fields["created"])
        if not retried and (stage := self._stages[rule]):
            self._progress.start(stage)
        return False

    def _on_finish(self, number: int) -> bool:
        if number not in self._jobs:
            return True
        job = self._jobs[number]
        self._explained.discard(number)
        self._relay(job, _logged(job, "WARNING"))
        if stage := self._stages[job.rule]:
            self._progress.finish(stage)
        return False

    def _on_trouble(self, event: str, fields: dict[str, Any]) -> bool:
        if event == "job_error":
            return not self._explain(fields["jobid"])
        if event == "group_error":
            return not any([self._explain(job["jobid"]) for job in fields["job_error_info"]])  # noqa: C419 - each job
        if "CalledProcessError" in str(fields["msg"]):  # the job's own record follows, and says the same
            return False
        if self._explained and fields.get("exception") == "WorkflowError" and not self._ends_with_problems:
            self._show("\n".join(["", "The run stopped:", *self._problems]))  # other jobs went on after it was said
        return not self._explained

    def _explain(self, number: int) -> bool:
        job = self._jobs.get(number)
        problems = _logged(job, MENDABLE) if job else []
        if job and problems and number not in self._explained:
            self._explained.add(number)
            self._relay(job, problems)
            self._problems = list(dict.fromkeys([*self._problems, *problems]))
            self._ends_with_problems = True
        return bool(problems)

    def _relay(self, job: _Job, lines: list[str]) -> None:
        """A local job has printed its lines itself."""
        for line in lines:
            if not job.local and line not in self._shown:
                self._shown.add(line)
                self._show(line)

    def _summarise(self) -> None:
        if {job.rule for job in self._jobs.values()} == {"check"}:
            return
        current = self._asked_for()
        files = [self._results / "steps" / stage / "summary.txt" for stage in SUMMARISED if stage in current]
        lines = [line for file in files if file.exists() for line in file.read_text(encoding="utf-8").splitlines()]
        if "report" in current and (page := self._results / "report.html").exists():
            lines.append(f"Report: {page.absolute()}")
        if lines:
            self._show("\n".join(["", *lines]))


def _logged(job: _Job, level: str) -> list[str]:
    """A log that is older than the job is from an earlier attempt."""
    logs = [log for log in job.logs if log.is_file() and log.stat().st_mtime >= job.started_at - 1]
    lines = (line for log in logs for line in log.read_text(encoding="utf-8", errors="replace").splitlines())
    return [line.removeprefix(f"{level}: ") for line in lines if line.startswith(f"{level}: ")]
