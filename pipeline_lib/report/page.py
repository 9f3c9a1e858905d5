"""Assemble report.html."""

import shutil
from datetime import date
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from markupsafe import Markup

from pipeline_lib.plots import colours
from pipeline_lib.report import findings
from pipeline_lib.report.figures import classes, models, numbers, rules, survival
from pipeline_lib.report.figures.canvas import STYLE, Gallery
from pipeline_lib.report.methods import Methods
from pipeline_lib.report.pictures import Place, patch_uris
from pipeline_lib.report.results import EndpointResults, Results
from pipeline_lib.steps.analysis import Reporting
from pipeline_lib.steps.manifest import Manifest
from pipeline_lib.storage.files import atomic, file_name, read_json, to_json, write_bytes
from pipeline_lib.storage.published import Publication
from pipeline_lib.study.settings.training import title_of
from pipeline_lib.tables.writing import Rows

MOST_ICONS = 2000
MOST_NEIGHBOUR_PICTURES, PROTOTYPE_SIDE = 700, 84


def write_report(
    *,
    settings: Reporting,
    manifest: Manifest,
    tables: list[Path],
    examples: list[Path],
    icons: list[Path],
    figures: Path,
    summary: Path,
    results: Path,
) -> None:
    """`figures` is this step's own folder, which Snakemake empties. Users get copies, and may add to those."""
    study, publication = Results.read(settings, manifest, tables), Publication(results, "report")
    slide_icons = {slide: uri for path in icons for slide, uri in read_json(path).items()}
    with atomic(figures) as folder, matplotlib.rc_context(STYLE):
        page = _template().render(
            study=study,
            settings=settings,
            findings=findings,
            methods=Methods(study),
            gallery=Gallery(folder, synthetic=settings.report.synthetic),
            draw={"models": models, "rules": rules, "survival": survival, "classes": classes, "numbers": numbers},
            prototypes={results.name: _prototypes(results) for results in study.endpoints},
            examples=read_json(examples[0]),
            numbers=study.slide_numbers,
            data=Markup(to_json(_data(study, slide_icons)).decode().replace("<", "\\u003c")),
            asset=_asset,
            today=date.today(),
        )
    (results / "figures").mkdir(exist_ok=True)
    for figure in figures.glob("*.svg"):
        shutil.copyfile(figure, publication.file("figures", figure.name))
    write_bytes(publication.file("report.html"), page.encode())
    write_bytes(summary, "\n".join(findings.for_the_terminal(study)).encode())


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline_lib.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"model": title_of, "number": _number, "p": _p_value}
    return environment.get_template("report.html")


def _number(value: float | None, digits: int = 2) -> str:
    return "–" if value is None or isinstance(value, jinja2.Undefined) else f"{value:,.{digits}f}".replace("-", "−")


def _p_value(p: float | None) -> str:
    return "–" if p is None else findings.p_text(p).removeprefix("p ").removeprefix("= ")


def _asset(name: str) -> Markup:
    folder = files("xstatic.pkg.leaflet") / "data" if name.startswith("leaflet") else Path(__file__).parent / "assets"
    return Markup((folder / name).read_text(encoding="utf-8").partition("//# sourceMappingURL")[0])


def _prototypes(results: EndpointResults) -> dict[str, dict[str, Rows]]:
    """By model and fold. Neighbours get pictures in as many folds as the page can carry."""
    places: list[Place] = []
    patches: Rows = []
    by_model: dict[str, dict[str, Rows]] = {}
    for fold in results.endpoint.folds:
        for row in results.rows("prototypes", fold=fold):
            by_model.setdefault(row["model"], {}).setdefault(fold, []).append(row)
            if results.endpoint.packaged:  # it brings its own picture, or none
                continue
            place = (row["slide_id"], int(row["patch"]))
            row["neighbours"] = [dict(near) for near in row["neighbours"] if (near["slide_id"], near["patch"]) != place]
            patches += [row, *row["neighbours"]]
            if len(places) * len(results.settings.endpoints) < MOST_NEIGHBOUR_PICTURES:
                places += [(near["slide_id"], near["patch"]) for near in row["neighbours"]]
            places.append(place)
    pictures = patch_uris(results.manifest, places, PROTOTYPE_SIDE)
    for patch in patches:
        patch["picture"] = pictures.get((patch["slide_id"], patch["patch"]))
    return by_model


def _answers(results: EndpointResults) -> dict[str, dict[str, Any]]:
    """For each slide that takes part in the endpoint: its target, and what the models make of it."""
    statistics = results.statistics
    slides: dict[str, dict[str, Any]] = {
        slide: {
            "label": target and statistics.target_text(target),
            "scores": {},
            "spreads": {},
            "calls": {},
            "removals": {},
            "rules": [],
        }
        for slide, target in results.endpoint.targets.items()
    }
    for row in results.rows("predictions", repeat=0):
        slides[row["slide_id"]]["scores"][row["model"]] = float(f"{row[statistics.shown_score[0]]:.5g}")
        slides[row["slide_id"]]["calls"][row["model"]] = row["call"]
        if row["spread"] is not None:
            slides[row["slide_id"]]["spreads"][row["model"]] = float(f"{row['spread']:.3g}")
    for row in results.rows("counterfactuals"):
        slides[row["slide_id"]]["removals"][row["model"]] = [row["call"], row.get("patches")]
    for row in results.rows("rules"):  # in the order of the pairs
        scores = (None if row[name] is None else round(row[name], 3) for name in ("score", "stability"))
        slides[row["slide_id"]]["rules"].append([row["rule"], *scores, row["at_chance"], row["reason"]])
    return slides


def _data(results: Results, icons: dict[str, str]) -> dict[str, Any]:
    """What the page's scripts need: the table of slides, and the names and colours of things."""
    slides, by_endpoint = {}, [_answers(endpoint) for endpoint in results.endpoints]
    distances = {row["slide_id"]: round(row["distance"], 2) for row in results.rows("shift")}
    unfamiliar = {row["slide_id"]: "unlike the training slides" for row in results.rows("shift", unfamiliar=True)}
    for row in results.rows("slides"):
        slide = row["slide_id"]
        rejected = {
            name.removeprefix("rejected_"): count for name, count in row.items() if name.startswith("rejected_")
        }
        slides[slide] = {
            **{name: row[name] for name in ("slide_id", "patient_id", "status", "reason", "mpp", "patches", "cohort")},
            "focus": row["focus"] and round(row["focus"], 2),
            "remarks": "; ".join(filter(None, (unfamiliar.get(slide), row["stands_out"], row["note"]))) or None,
            "rejected": {cause: count for cause, count in rejected.items() if count},
            "file": file_name(slide),
            "distance": distances.get(slide),
            "endpoints": [answers.get(slide) for answers in by_endpoint],
            "thumbnail": icons.get(slide) if len(icons) <= MOST_ICONS or row["status"] != "ok" else None,
        }
    endpoints = [
        {
            "name": each.name,
            "positive": each.endpoint.positive,
            "score": each.statistics.shown_score[1],
            "pairs": each.endpoint.pairs,
        }
        for each in results.endpoints
    ]
    return {
        "slides": list(slides.values()),
        "endpoints": endpoints,
        "models": [[model, title_of(model)] for model in results.settings.train.models if endpoints],
        "maps": list(results.concepts.items()),
        "colours": {
            "concepts": list(results.colours.items()),
            "tissue": colours.TISSUE,
            "for": colours.FOR,
            "against": colours.AGAINST,
        },
    }
