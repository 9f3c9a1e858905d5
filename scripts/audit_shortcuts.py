"""Entry point of the rule `audit_shortcuts`."""

from job import run
from pipeline_lib.stages.explain import audit_shortcuts

if __name__ == "__main__":
    run(audit_shortcuts)
