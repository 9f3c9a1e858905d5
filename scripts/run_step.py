"""Run one step: `run_step.py stages.train:train_fold --fold 0 ... --log FILE`.

The options are the function's keyword arguments. A file is read first where the argument's type is a record.
"""

import argparse
import gc
import importlib.util
import logging
import os
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import step_server

gc.set_threshold(200_000)  # at the usual 700, a quarter of a short job goes on searching new modules for garbage
os.environ["OPENCV_FOR_THREADS_NUM"] = "1"  # it would start one thread per core of the node, whatever the job was given

# Under --sdm conda the package is not installed. Load it alone, without the packages that lie beside it.
_home = Path(__file__).resolve().parent.parent
_package = _home.parent if _home.name == "_bundle" else _home / "pipeline_lib"
_spec = importlib.util.spec_from_file_location("pipeline_lib", _package / "__init__.py")
assert _spec and _spec.loader
_spec.loader.exec_module(sys.modules.setdefault("pipeline_lib", importlib.util.module_from_spec(_spec)))


def parse_options(step: Callable[..., None], words: list[str]) -> dict[str, Any]:
    parser = argparse.ArgumentParser(step.__name__, allow_abbrev=False)
    types = get_type_hints(step) | {"log": Path}
    del types["return"]
    for name, kind in types.items():
        many, optional = get_origin(kind) is list, get_origin(kind) is UnionType
        item = get_args(kind)[0] if many or optional else kind
        convert = (lambda word, record=item: record.read(Path(word))) if hasattr(item, "read") else item
        parser.add_argument(f"--{name}", type=convert, nargs="*" if many else "?" if optional else None, required=True)
    return vars(parser.parse_args(words))


def start_logging(log: Path) -> None:
    """The log also gets the details, such as each epoch, and the levels by which the terminal finds errors."""
    terminal, file = logging.StreamHandler(), logging.FileHandler(log, "w", "utf-8")
    terminal.setLevel(logging.INFO)
    file.setFormatter(logging.Formatter("%(levelname)s: %(message)s"))
    logging.basicConfig(level=logging.WARNING, format="%(message)s", handlers=[terminal, file])
    logging.getLogger("pipeline_lib").setLevel(logging.DEBUG)
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # a broken slide gets one line of ours


def load(name: str) -> Callable[..., None]:
    module, function = name.split(":")
    return getattr(import_module(f"pipeline_lib.{module}"), function)


def preload(name: str) -> None:
    load(name)
    if name == "stages.train:train_fold":  # the first optimiser imports half of torch's compiler
        torch = import_module("torch")
        torch.optim.SGD([torch.zeros(1)])


def run(name: str, *words: str) -> int:
    from pipeline_lib.study.errors import StudyError

    started, step = time.monotonic(), load(name)
    options = parse_options(step, list(words))
    log = options.pop("log")
    start_logging(log)
    try:
        step(**options)
        log.with_suffix(".seconds").write_text(f"{time.monotonic() - started:.2f}")
        return 0
    except StudyError as error:
        for line in str(error).splitlines():
            logging.error("%s", line)
    except OSError as error:
        logging.error("%s. Nothing is lost; mend it and run again.", error)
    except Exception:
        logging.critical("This is a fault in SlideLogic. Please report it with this log.", exc_info=True)
    finally:
        logging.shutdown()
        sys.stdout.flush()
        sys.stderr.flush()
    return 1


if __name__ == "__main__":
    if sys.argv[1] == "--serve":
        step_server.serve(Path(sys.argv[2]), preload, run)
    code = step_server.run_remotely(sys.argv[1:])
    code = run(*sys.argv[1:]) if code is None else code
    if code:
        sys.exit(code)
    os._exit(0)  # all is on disk, and unloading torch would take another second
