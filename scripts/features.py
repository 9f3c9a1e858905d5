"""Entry point of the rule `features`."""

from job import run
from pipeline_lib.stages.gather import publish_features

if __name__ == "__main__":
    run(publish_features)
