"""The report in a real browser."""

import io
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

from browser import browsing
from pipeline_lib.cli.main import main
from pipeline_lib.demo.bags import planted_bags, write_bags
from pipeline_lib.features.store import Store
from pipeline_lib.report.findings import p_text, survival_sentence
from studies import QUICK, Study

NAMES = ["<script>alert(1)</script>", "=1+1", "Größe/2"]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    main(["init", str(folder), "--demo"])
    study = Study(folder)
    study.output = study.run()
    return study


def test_the_terminal_shows_progress_and_ends_with_the_result(demo):
    lines = demo.output.splitlines()
    assert len(lines) < 90 and "jobid" not in demo.output
    assert all(f"{stage:<10}done in" in demo.output for stage in ("tiles", "features", "train", "explain", "report"))
    for row in demo.table("metrics").query("metric == 'auroc'").itertuples():
        assert f"AUROC {row.value:.2f} (95 % CI {row.low:.2f} to {row.high:.2f})" in demo.output
    assert "TransMIL on “cells”: Neoplastic AND NOT Inflammatory" in demo.output
    assert lines[-1] == f"Report: {demo.folder / 'results/report.html'}"
    epochs = demo.table("learning_curves").query("endpoint == 'label' and model == 'transmil' and fold == 0")
    checkpoint = demo.table("folds").query("endpoint == 'label' and model == 'transmil'")["checkpoint"].iloc[0]
    log = (demo.folder / "results/logs" / checkpoint).with_suffix(".log").read_text()
    assert len(epochs) > 1 and all(f"validation loss {loss:.4f}" in log for loss in epochs["validation_loss"])


def test_the_demo_finds_its_planted_rule(demo):
    rules = demo.table("cohort_rules").query("endpoint == 'label' and map == 'cells' and label == 'all'")
    best, headlines = rules.groupby("model")["rule"].first(), demo.table("headlines").query("map == 'cells'")
    assert best.tolist() == ["Neoplastic AND NOT Inflammatory"] * 2
    assert headlines.query("endpoint == 'label'")["rule"].tolist() == best.tolist()
    assert headlines.query("target == 'high risk' and model == 'transmil'")["rule"].item() == best["transmil"]
    assert "confirmed" not in set(demo.table("shortcuts")["verdict"])


def test_every_tab_point_and_layer(demo):
    with browsing(demo.folder / "results/report.html") as page:
        expect(page.locator("#summary")).to_contain_text("when Neoplastic is present and Inflammatory is absent")
        expect(page.locator("nav")).to_contain_text("Synthetic")
        for button in page.locator(".tabs > .controls button:visible").all():
            button.click()
            expect(button).to_have_attribute("aria-pressed", "true")
        page.locator("#rules [data-tab]:visible svg a").last.dispatch_event("click")
        expect(page.locator("#slide-map img")).to_be_visible()
        page.select_option("#model-choice", "protomil")
        for layer in ("none", "tissue", "concepts", "relevance"):
            page.check(f"[name=layer][value={layer}]")
        expect(page.locator("#matrix tr")).to_have_count(7)
        page.locator("#top-patches button").first.click()
        page.keyboard.press("Escape")
        page.locator(".prototype:visible a").first.click()
        expect(page.locator("#slide-map path")).to_be_visible()


def test_the_menu_turns_the_sections_and_the_slide_view_to_another_endpoint(demo):
    risks = demo.table("predictions").query("endpoint == 'survival' and model == 'transmil'")["risk"]
    ratio = demo.table("hazard_ratios").query("model == 'transmil'")["hazard_ratio"].iloc[0]
    with browsing(demo.folder / "results/report.html") as page:
        expect(page.locator("#models [data-endpoint]:visible")).to_contain_text("Sensitivity")
        page.select_option("nav .endpoint-choice", "survival")
        expect(page.locator("#models [data-endpoint]:visible")).to_contain_text(f"{ratio:.2f}")
        page.locator("#slide-table tbody a").first.click()
        expect(page.locator("#sub-bag")).to_contain_text(f"with risk {risks.iloc[0]:.2f}".replace("-", "−"))
        page.select_option("#viewer .endpoint-choice", "label")
        expect(page.locator("#sub-bag")).to_contain_text("with P(positive)")


def test_search_sort_and_switches_by_keyboard(demo):
    stored = (
        demo.table("sub_bags")
        .query("endpoint == 'label' and model == 'transmil' and map == 'cells' and slide_id == 'synthetic-002'")
        .set_index("concepts")["probability"]
    )
    with browsing(demo.folder / "results/report.html") as page:
        page.get_by_role("button", name="Patches").press("Enter")
        expect(page.locator("#slide-table tbody tr").first.locator("td").nth(6)).to_have_text(
            str(demo.table("slides")["patches"].min())
        )
        page.fill("#search", "c-002")
        page.locator("#slide-table tbody a").press("Enter")
        for concept, left in (("Inflammatory", "Connective + Neoplastic"), ("Neoplastic", "Connective")):
            page.locator("#sub-bag").get_by_label(concept).press("Space")
            expect(page.locator("#sub-bag-probability")).to_have_text(f"{stored[left]:.3f}")
        assert stored["Connective + Neoplastic"] > 0.5 > stored["Connective"]


def test_the_farthest_patch_is_painted_where_it_lies(demo):
    patches = Store(next(demo.folder.glob("results/features/*/synthetic-001.zarr"))).patches
    with browsing(demo.folder / "results/report.html") as page:
        page.locator("#slide-table tbody a").first.click()
        box, shots = page.locator("#slide-map img").bounding_box(), []
        for layer in ("none", "tissue"):
            page.check(f"[name=layer][value={layer}]")
            shots.append(np.asarray(Image.open(io.BytesIO(page.screenshot(clip=box))).convert("RGB"), int))
    rows, columns = np.nonzero(np.abs(shots[0] - shots[1]).max(axis=2) > 20)
    expected = (patches.coords.max(axis=0) + patches.side) * box["width"] / (1232 / 0.25)
    assert [columns.max(), rows.max()] == pytest.approx(expected, abs=2.5)


def test_alone_in_a_narrow_window_and_in_print(demo, tmp_path):
    shutil.copy(demo.folder / "results/report.html", tmp_path)
    with browsing(tmp_path / "report.html", width=380) as page:
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        assert page.locator("figure svg").count() == len(list(demo.folder.glob("results/figures/*.svg")))
        page.emulate_media(media="print")
        assert page.locator("[data-tab]:visible").count() == page.locator("[data-tab]").count()


def test_users_text_stays_text_in_a_study_without_slides(tmp_path):
    bags = planted_bags("a", list("abc"), count=24)
    write_bags(
        tmp_path, [replace(bag, concepts=np.array(NAMES)[np.searchsorted(list("abc"), bag.concepts)]) for bag in bags]
    )
    study, ids = (
        Study(tmp_path, **QUICK, concepts={"given": {"source": "table"}}, report={"title": NAMES[0]}),
        [*NAMES, "../../up", "$(touch x)", "constructor"],
    )
    study.configure(train={"models": {"protomil": {"epochs": 2}}})
    study.edit_sheet(
        lambda rows: rows.assign(slide_id=[*ids, *rows["slide_id"][6:]], label=NAMES[:2] * 12, site=NAMES * 8)
    )
    before = set(tmp_path.iterdir())
    study.run()
    assert {path.name for path in set(tmp_path.iterdir()) - before} == {"results", ".snakemake"}
    for name in study.tables():
        cells = pd.read_csv(tmp_path / "results/tables" / name, sep="\t", header=None, dtype=str).stack()
        assert not cells.str.startswith("=").any()
    with browsing(tmp_path / "results/report.html") as page:
        expect(page.locator("h1")).to_have_text(NAMES[0])
        for slide in ids:
            page.fill("#search", slide)
            page.locator("#slide-table").get_by_role("link", name=slide, exact=True).click()
            expect(page.locator("#viewer-title")).to_have_text(slide)
            expect(page.locator("#sub-bag-probability")).to_be_visible()
            page.click("#close-viewer")


def test_wording_follows_the_statistics():
    row = {"grouping": "m/c", "reason": "", "hazard_ratio": 0.5, "low": 0.3, "high": 0.8, "z": -3, "p_logrank": 0.001}
    assert "no significant difference" in survival_sentence(row | {"p_permutation_adjusted": 0.09}, "x")
    assert "differs" in survival_sentence(row | {"p_permutation_adjusted": 0.01}, "x")
    assert [p_text(p) for p in (0.0497, 1e-9, 0.09)] == ["p = 0.0497", "p < 0.001", "p = 0.090"]
