"""Entry point of the rule `import_slides`."""

from job import run
from pipeline_lib.stages.features import import_slides

if __name__ == "__main__":
    run(import_slides)
