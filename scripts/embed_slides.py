"""Entry point of the rule `embed_slides`."""

from job import run
from pipeline_lib.stages.features import embed_slides

if __name__ == "__main__":
    run(embed_slides)
