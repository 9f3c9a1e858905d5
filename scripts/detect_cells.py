"""Entry point of the rule `detect_cells`."""

from job import run
from pipeline_lib.stages.cells import detect_cells

if __name__ == "__main__":
    run(detect_cells)
