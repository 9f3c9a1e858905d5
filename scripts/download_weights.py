"""Entry point of the rule `download_weights`."""

from job import run
from pipeline_lib.stages.features import download_weights

if __name__ == "__main__":
    run(download_weights)
