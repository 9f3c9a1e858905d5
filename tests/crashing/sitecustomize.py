"""Python loads this into every process of a test's study. A worker dies when it opens a file listed in crash.txt."""

import os
import sys
from pathlib import Path

if "--multiprocessing-fork" in sys.orig_argv and Path("crash.txt").exists():
    names = set(Path("crash.txt").read_text().split())
    sys.addaudithook(lambda event, arguments: event == "open" and Path(str(arguments[0])).name in names and os.abort())
