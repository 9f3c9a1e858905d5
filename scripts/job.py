"""What every script shares: finding the package, the arguments, the log, and errors without a traceback."""

import argparse
import importlib.util
import json
import logging
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["OPENCV_FOR_THREADS_NUM"] = "1"  # it would start one thread per core of the node, whatever the job was given

# Under --sdm conda the package is not installed. Load it alone, without the packages that lie beside it.
_home = Path(__file__).resolve().parent.parent
_package = _home.parent if _home.name == "_bundle" else _home / "pipeline_lib"
_spec = importlib.util.spec_from_file_location("pipeline_lib", _package / "__init__.py")
assert _spec and _spec.loader
_spec.loader.exec_module(sys.modules.setdefault("pipeline_lib", importlib.util.module_from_spec(_spec)))


def run(work: Callable[..., None]) -> None:
    """Call `work(plan, **arguments)` as the rule describes it."""
    from pipeline_lib.study.errors import StudyError
    from pipeline_lib.study.plan import Plan

    parser = argparse.ArgumentParser()
    parser.add_argument("plan", type=Path)
    parser.add_argument("arguments", type=json.loads)
    parser.add_argument("log", type=Path)
    given = parser.parse_args()
    handlers: list[Any] = [logging.StreamHandler(), logging.FileHandler(given.log, "w", "utf-8")]
    logging.basicConfig(level=logging.WARNING, format="%(message)s", handlers=handlers)
    logging.getLogger("pipeline_lib").setLevel(logging.INFO)
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # a broken slide gets one line of ours
    started = time.monotonic()
    try:
        work(Plan.load(given.plan), **given.arguments)
    except StudyError as error:
        logging.error("%s", error)
        sys.exit(1)
    except OSError as error:
        logging.error("%s. Nothing is lost; mend it and run again.", error)
        sys.exit(1)
    except Exception:
        logging.exception("This is a fault in SlideLogic. Please report it with this log.")
        sys.exit(1)
    given.log.with_suffix(".seconds").write_text(f"{time.monotonic() - started:.2f}")
    logging.shutdown()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # all is on disk, and unloading torch would take another second
