"""Entry point of the rule `slide_views`."""

from job import run
from pipeline_lib.report.views import write_views

if __name__ == "__main__":
    run(write_views)
