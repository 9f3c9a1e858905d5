"""Work on slides in a child process, so that a decoder's crash costs one slide and not the job."""

import multiprocessing
import signal
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from pipeline_lib.study.errors import SlideError, StudyError

Item = TypeVar("Item")
Result = TypeVar("Result")
CRASHES = {signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGBUS}


def isolated(start: Callable[[], Callable[[Item], Result]], items: Sequence[Item]) -> Iterator[Result | SlideError]:
    """Yield one outcome per item. `start` runs once in each child and returns the function to apply.

    An item is blamed only when it has crashed two children. A kill from outside, as for memory, blames no item.
    """
    done, crashed_on = 0, None
    context = multiprocessing.get_context("spawn")
    while done < len(items):
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=_serve, args=(start, items[done:], sender), daemon=True)
        child.start()
        sender.close()
        started = False
        try:
            while done < len(items):
                kind, value = receiver.recv()
                if kind == "error":
                    raise value
                started = True
                if kind == "result":
                    done += 1
                    yield value
        except EOFError:
            child.join()
            code = child.exitcode or 0
            if not started or -code not in CRASHES:
                raise StudyError(f"The worker ended with status {code}. If that is -9, give it more memory.") from None
            if crashed_on == done:
                done += 1
                yield SlideError("crashed", f"its decoder crashed with {signal.Signals(-code).name}")
            else:
                crashed_on = done
        finally:
            child.kill()
            child.join()


def _serve(start: Callable[[], Callable[[Any], Any]], items: Sequence[Any], sender: Connection) -> None:
    try:
        work = start()
        sender.send(("started", None))
        for item in items:
            try:
                sender.send(("result", work(item)))
            except SlideError as error:
                sender.send(("result", error))
    except (StudyError, OSError) as error:
        sender.send(("error", error))
