"""Entry point of the rule `draw_concepts`."""

from job import run
from pipeline_lib.report.concept_pictures import draw_concepts

if __name__ == "__main__":
    run(draw_concepts)
