"""Entry point of the rule `gather_features`."""

from job import run
from pipeline_lib.stages.gather import gather_features

if __name__ == "__main__":
    run(gather_features)
