"""Entry point of the rule `explain`."""

from job import run
from pipeline_lib.stages.rules import publish_rules

if __name__ == "__main__":
    run(publish_rules)
