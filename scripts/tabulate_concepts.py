"""Entry point of the rule `tabulate_concepts`."""

from job import run
from pipeline_lib.stages.concepts import publish_concepts

if __name__ == "__main__":
    run(publish_concepts)
