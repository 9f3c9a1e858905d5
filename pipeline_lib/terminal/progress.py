"""A line for each stage as it starts, advances and ends."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

SECONDS_BETWEEN_LINES = 10


@dataclass
class _Stage:
    total: int = 0
    started: int = 0
    done: int = 0
    started_at: float | None = None
    shown_at: float = 0


class Progress:
    def __init__(
        self, jobs: Mapping[str, int], show: Callable[[str], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        """`jobs` counts those expected in each stage. More may follow, if slides fail."""
        self._stages = {name: _Stage(total=count) for name, count in jobs.items()}
        self._show, self._clock = show, clock

    def start(self, name: str) -> None:
        stage = self._stages.setdefault(name, _Stage())
        stage.started += 1
        stage.total = max(stage.total, stage.started)
        if stage.started_at is None:
            stage.started_at = stage.shown_at = self._clock()
            self._show(f"{name:<10}started, {stage.total} job{'s' * (stage.total > 1)}")

    def finish(self, name: str) -> None:
        stage, now = self._stages[name], self._clock()
        stage.done += 1
        elapsed = now - (stage.started_at or 0)
        if stage.done == stage.total:
            self._show(f"{name:<10}done in {duration(elapsed)}")
        elif now - stage.shown_at >= SECONDS_BETWEEN_LINES:
            stage.shown_at = now
            left = elapsed / stage.done * (stage.total - stage.done)
            self._show(f"{name:<10}{stage.done} of {stage.total} jobs, about {duration(left)} left")


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"
