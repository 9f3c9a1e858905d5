"""Entry point of the rule `draw_heatmaps`."""

from job import run
from pipeline_lib.stages.explain import draw_heatmaps

if __name__ == "__main__":
    run(draw_heatmaps)
