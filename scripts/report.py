"""Entry point of the rule `report`."""

from job import run
from pipeline_lib.report.page import write_report

if __name__ == "__main__":
    run(write_report)
