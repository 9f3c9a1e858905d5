"""Arguments of the slidelogic command. Each subcommand imports only what it needs."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from pipeline_lib import __version__
from pipeline_lib.study.errors import StudyError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("slidelogic", description="Set up and look after a study. Snakemake runs it.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="command")

    def command(name: str, function: str, text: str, *, in_study: bool = False) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=text, description=text)
        own.set_defaults(function=function)
        if in_study:
            as_for_snakemake: dict[str, Any] = {
                "action": "append",
                "default": [],
                "help": "as for snakemake; may be repeated",
            }
            own.add_argument("--configfile", type=Path, metavar="FILE", **as_for_snakemake)
            own.add_argument("--config", metavar="KEY=VALUE", **as_for_snakemake)
        return own

    init = command("init", "init:init_study", "Write a study folder in which plain `snakemake` works.")
    init.add_argument("folder", type=Path)
    init.add_argument("--demo", action="store_true", help="fill it with the synthetic demo")

    demo = command("demo", "init:write_demo", "Generate synthetic slides and their sheet.")
    demo.add_argument("folder", type=Path)
    demo.add_argument("--slides", type=int, default=60)
    demo.add_argument("--rule", help="the rule to plant, over Connective, Neoplastic and Inflammatory")
    demo.add_argument("--seed", type=int, default=0)

    sheet = command("sheet", "sheet:write_sheet", "Make a sample sheet from a folder of slides and a table of labels.")
    sheet.add_argument("folder", type=Path, help="searched, with its subfolders, for slides or else feature files")
    sheet.add_argument("labels", type=Path, nargs="?")
    sheet.add_argument("--id", dest="id_column", help="the column, by name or number, with slide or patient ids")
    sheet.add_argument("--label", dest="label_column", default="label", help="the column with the class")
    sheet.add_argument("--output", type=Path, default=Path("config/samples.tsv"), help="default: %(default)s")
    sheet.add_argument(
        "--add", action="store_true", help="add the slides that the sheet lacks, and leave its rows alone"
    )
    sheet.add_argument("--patient-pattern", metavar="REGEX", help="what it matches in a slide's name is the patient")
    sheet.add_argument("--mpp", type=float, help="microns per pixel of all these slides, whatever their files say")

    command("status", "status:show_status", "Show progress, failures and disk use.", in_study=True)
    clean = command("clean", "clean:clean_results", "List results that the study no longer uses.", in_study=True)
    clean.add_argument("--delete", action="store_true", help="delete them")

    compare = command("compare", "compare:compare_studies", "Compare studies of the same patients by paired tests.")
    compare.add_argument("studies", type=Path, nargs="+", metavar="study", help="its folder, or its folder of results")
    compare.add_argument("--output", type=Path, metavar="FILE", help="also write the tests as a TSV")

    export = command(
        "export", "export:export_results", "Write features for another tool, or patches as images.", in_study=True
    )
    export.add_argument("layout", choices=["clam", "trident", "stamp", "patches"])
    export.add_argument("folder", type=Path)
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    options = vars(_parser().parse_args(arguments))
    module, function = options.pop("function").split(":")
    try:
        getattr(import_module(f"pipeline_lib.cli.{module}"), function)(**options)
    except (StudyError, OSError) as error:
        sys.exit(str(error))
