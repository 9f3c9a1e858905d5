"""Entry point of the rule `check`."""

from job import run
from pipeline_lib.check.preflight import check_study

if __name__ == "__main__":
    run(check_study)
