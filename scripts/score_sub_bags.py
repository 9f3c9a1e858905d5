"""Entry point of the rule `score_sub_bags`."""

from job import run
from pipeline_lib.stages.explain import score_slides

if __name__ == "__main__":
    run(score_slides)
