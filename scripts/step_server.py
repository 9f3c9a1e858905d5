"""Run short jobs in copies of one warm process, so that a run imports torch and pandas only once.

The Snakefile starts this server for a run on one machine, and it ends with that run. A job hands over its arguments and
its standard streams through a socket in a private folder, and waits for the exit code.
"""

import json
import os
import shutil
import signal
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

ADDRESS = "SLIDELOGIC_STEP_SERVER"
STREAMS = [0, 1, 2]
COLD = ("steps.", "check.", "stages.tiles", "stages.features", "stages.cells", "stages.checksums")
"""These start fast anyway, or watch decoders from a process that must stay small."""


def run_remotely(words: Sequence[str]) -> int | None:
    """The job's exit code, or None if it has to run by itself. Libraries fix their threads as they load: here one."""
    if ADDRESS not in os.environ or os.environ.get("OMP_NUM_THREADS") != "1" or words[0].startswith(COLD):
        return None
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(os.environ[ADDRESS])
        except OSError:
            return None
        socket.send_fds(connection, [b"\0"], STREAMS)
        connection.sendall(json.dumps([words, os.getcwd(), dict(os.environ)]).encode() + b"\n")  # noqa: PTH109
        return (connection.recv(1) or b"\1")[0]


def serve(address: Path, load: Callable[[str], object], run: Callable[..., int]) -> None:
    """`load` imports a step here, and `run` runs it in a copy."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the system then clears finished copies away
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(address))
        listener.listen(1024)
        _when_closed(sys.stdin.fileno(), lambda: shutil.rmtree(address.parent, ignore_errors=True))
        while True:
            connection, _ = listener.accept()
            with connection, suppress(OSError, ValueError):  # the job was cancelled meanwhile
                _, streams, _, _ = socket.recv_fds(connection, 1, len(STREAMS))
                words, folder, environment = json.loads(connection.makefile("rb").readline())
                with suppress(Exception):  # the copy fails again, and tells the job
                    load(words[0])
                if not os.fork():
                    listener.close()
                    for stream, number in zip(streams, STREAMS):
                        os.dup2(stream, number)
                    os.chdir(folder)
                    os.environ.update(environment)
                    _run_copy(connection, partial(run, *words))
                for stream in streams:
                    os.close(stream)


def _run_copy(connection: socket.socket, run: Callable[[], int]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _when_closed(connection.fileno(), lambda: None)
    try:
        connection.sendall(bytes([run()]))
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    os._exit(0)


def _when_closed(descriptor: int, tidy: Callable[[], object]) -> None:
    """End this process when the other side goes, however it is killed."""

    def watch() -> None:
        with suppress(OSError):
            os.read(descriptor, 1)
        tidy()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
