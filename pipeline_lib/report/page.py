"""Assemble report.html."""

from datetime import date
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from markupsafe import Markup

from pipeline_lib.plots import colours
from pipeline_lib.report import findings
from pipeline_lib.report.concept_pictures import examples_file
from pipeline_lib.report.figures import models, rules, survival
from pipeline_lib.report.figures.canvas import STYLE, Gallery
from pipeline_lib.report.methods import Methods
from pipeline_lib.report.pictures import data_uri, patch_uris
from pipeline_lib.report.results import Results, title_of
from pipeline_lib.study.files import atomic, file_name, read_json, to_json, write_bytes
from pipeline_lib.study.plan import Plan
from pipeline_lib.study.published import publish
from pipeline_lib.training.checkpoints import read_checkpoint_record

MOST_THUMBNAILS = 2000
MOST_NEIGHBOUR_PICTURES, PROTOTYPE_SIDE = 700, 84


def write_report(plan: Plan) -> None:
    results = Results(plan)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline_lib.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "model": title_of,
        "number": _number,
        "p": lambda p: findings.p_text(p).removeprefix("p ").removeprefix("= ") if p is not None else "–",
    }
    with atomic(plan.results / "figures") as folder, matplotlib.rc_context(STYLE):
        page = environment.get_template("report.html").render(
            results=results,
            plan=plan,
            config=plan.config,
            findings=findings,
            methods=Methods(results),
            save=Gallery(folder, synthetic=plan.config.report.synthetic).add,
            draw={"models": models, "rules": rules, "survival": survival},
            prototypes=_prototypes(results),
            examples=lambda *names: (
                data_uri(path.read_bytes()) if (path := examples_file(plan, *names)).exists() else None
            ),
            numbers={slide: at for at, slide in enumerate(plan.by_id)},
            data=Markup(to_json(_data(results)).decode().replace("<", "\\u003c")),
            asset=_asset,
            today=date.today(),
        )
    write_bytes(plan.results / "report.html", page.encode())
    publish(plan, "report", {})


def _number(value: float | None, digits: int = 2) -> str:
    return "–" if value is None or isinstance(value, jinja2.Undefined) else f"{value:,.{digits}f}".replace("-", "−")


def _asset(name: str) -> Markup:
    folder = files("xstatic.pkg.leaflet") / "data" if name.startswith("leaflet") else Path(__file__).parent / "assets"
    return Markup((folder / name).read_text(encoding="utf-8").partition("//# sourceMappingURL")[0])


def _prototypes(results: Results) -> dict[str, dict[str, list[dict[str, Any]]]]:
    """By model and fold. Neighbours get pictures in as many folds as the page can carry."""
    plan, places = results.plan, list[tuple[str, int]]()
    found: dict[str, dict[str, list[dict[str, Any]]]] = {}
    for fold, name in enumerate(plan.folds):
        for model in plan.models:
            rows = results.rows("prototypes", model=model, fold=name)
            for row, stored in zip(rows, read_checkpoint_record(plan.checkpoint(model, fold)).get("prototypes", [])):
                own = (row["slide_id"], row["patch"])
                others = [near for near in stored["neighbours"] if (near["slide_id"], near["patch"]) != own]
                found.setdefault(model, {}).setdefault(name, []).append(
                    row | {"part": stored["part"], "neighbours": others}
                )
                places += [
                    own,
                    *((near["slide_id"], near["patch"]) for near in others if len(places) < MOST_NEIGHBOUR_PICTURES),
                ]
    pictures = patch_uris(results.manifest, places, PROTOTYPE_SIDE)
    for prototype in (prototype for folds in found.values() for listed in folds.values() for prototype in listed):
        for patch in (prototype, *prototype["neighbours"]):
            patch["picture"] = pictures.get((patch["slide_id"], patch["patch"]))
    return found


def _data(results: Results) -> dict[str, Any]:
    """What the page's scripts need: the table of slides, and the names and colours of things."""
    plan = results.plan
    thumbnails = {slide: uri for path in plan.views for slide, uri in read_json(path).items()}
    slides = {}
    for row in results.rows("slides"):
        slide = row["slide_id"]
        rejected = {
            cause.removeprefix("rejected_"): count
            for cause, count in row.items()
            if cause.startswith("rejected_") and count
        }
        slides[slide] = {
            name: row[name] for name in ("slide_id", "patient_id", "status", "reason", "mpp", "patches", "cohort")
        }
        slides[slide] |= {
            "label": plan.by_id[slide].label,
            "rejected": rejected,
            "file": file_name(slide),
            "p": {},
            "rules": [],
        }
        slides[slide]["thumbnail"] = (
            thumbnails.get(slide) if len(thumbnails) <= MOST_THUMBNAILS or row["status"] != "ok" else None
        )
    for row in results.rows("predictions", repeat=0):
        slides[row["slide_id"]]["p"][row["model"]] = round(row[f"p_{plan.positive}"], 4)
    for row in results.rows("rules"):  # in the order of plan.pairs
        scores = (None if row[name] is None else round(row[name], 3) for name in ("score", "stability"))
        slides[row["slide_id"]]["rules"].append([row["rule"], *scores, row["at_chance"], row["reason"]])
    return {
        "slides": list(slides.values()),
        "positive": plan.positive,
        "models": [[model, title_of(model)] for model in plan.models],
        "pairs": plan.pairs,
        "maps": list(results.facts["concepts"].items()),
        "colours": {
            "concepts": list(results.colours.items()),
            "tissue": colours.TISSUE,
            "for": colours.FOR,
            "against": colours.AGAINST,
        },
    }
