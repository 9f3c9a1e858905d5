"""Entry point of the rule `cohort`."""

from job import run
from pipeline_lib.stages.cohort import publish_cohort

if __name__ == "__main__":
    run(publish_cohort)
