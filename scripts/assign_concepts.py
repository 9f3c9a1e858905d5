"""Entry point of the rule `assign_concepts`."""

from job import run
from pipeline_lib.stages.concepts import assign_concepts

if __name__ == "__main__":
    run(assign_concepts)
