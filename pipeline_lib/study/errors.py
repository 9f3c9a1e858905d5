"""Faults that users can act on. They are shown as plain lines, without a traceback."""

import difflib
from collections.abc import Iterable

MOST_LINES = 60


class StudyError(Exception):
    """One or more problems, each a line that names the place, the cause and the remedy."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        hidden = len(self.problems) - MOST_LINES
        return "\n".join([*self.problems[:MOST_LINES], *([f"... and {hidden} more."] if hidden > 0 else [])])


class SlideError(Exception):
    """One slide cannot be used. The study goes on without it, and lists it under `status`."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(status, reason)
        self.status = status
        self.reason = reason

    def __str__(self) -> str:
        return self.reason


def refuse(problems: Iterable[str]) -> None:
    """Raise all problems at once, if there are any."""
    if distinct := list(dict.fromkeys(problems)):
        raise StudyError(*distinct)


def listing(names: Iterable[object], most: int = 6) -> str:
    quoted = [f'"{name}"' for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


def suggestion(word: str, known: Iterable[str]) -> str:
    spellings = {name.casefold(): name for name in known}
    if nearest := difflib.get_close_matches(word.casefold(), spellings, n=1):
        return f'Did you mean "{spellings[nearest[0]]}"?'
    return f"Choose from {listing(spellings.values(), 20)}."
