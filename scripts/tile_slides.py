"""Entry point of the rule `tile_slides`."""

from job import run
from pipeline_lib.stages.tiles import tile_slides

if __name__ == "__main__":
    run(tile_slides)
