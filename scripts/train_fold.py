"""Entry point of the rule `train_fold`."""

from job import run
from pipeline_lib.stages.train import train_fold

if __name__ == "__main__":
    run(train_fold)
