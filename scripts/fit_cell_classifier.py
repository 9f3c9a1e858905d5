"""Entry point of the rule `fit_cell_classifier`."""

from job import run
from pipeline_lib.stages.cells import fit_cell_classifier

if __name__ == "__main__":
    run(fit_cell_classifier)
