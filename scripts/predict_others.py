"""Entry point of the rule `predict_others`."""

from job import run
from pipeline_lib.stages.train import predict_others

if __name__ == "__main__":
    run(predict_others)
