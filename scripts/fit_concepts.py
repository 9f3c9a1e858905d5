"""Entry point of the rule `fit_concepts`."""

from job import run
from pipeline_lib.stages.concepts import fit_concepts

if __name__ == "__main__":
    run(fit_concepts)
