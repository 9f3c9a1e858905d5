"""Entry point of the rule `train`."""

from job import run
from pipeline_lib.stages.predictions import publish_training

if __name__ == "__main__":
    run(publish_training)
