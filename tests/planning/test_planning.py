"""What is refused before anything runs, and what goes into a key."""

from dataclasses import fields, replace
from pathlib import Path

import networkx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline_lib.check.labels import describe_labels
from pipeline_lib.features.backbones import DESCRIPTIVE_FIELDS, PRESETS, Backbone
from pipeline_lib.planning import keys
from pipeline_lib.planning.clusters import has_names
from pipeline_lib.storage.files import digest
from pipeline_lib.storage.fingerprints import Fingerprints
from pipeline_lib.study.config import parse_config
from pipeline_lib.study.errors import StudyError
from pipeline_lib.study.patients import linked
from pipeline_lib.study.samples import Sample
from pipeline_lib.study.settings.concepts import CellMap
from pipeline_lib.study.settings.slides import FeatureSettings
from studies import planned


def study(rows, **config):
    """Each row is a dict of columns. A file's content is its name."""
    for row in rows:
        for column in {"path", "mask"} & row.keys():
            Path(row[column]).write_text(row[column])
    header = list(dict.fromkeys(column for row in rows for column in row))
    lines = [header, *([str(row.get(column, "")) for column in header] for row in rows)]
    Path("s.csv").write_text("\n".join(",".join(line) for line in lines))
    return planned(parse_config({"samples": "s.csv", "train": {"folds": 3}} | config))


def cohort(count=12, **columns):
    return [
        {"slide_id": f"s{n}", "path": f"{n}.svs", "patient_id": f"p{n}", "label": "ab"[n % 2]}
        | {name: value(n) for name, value in columns.items()}
        for n in range(count)
    ]


@pytest.mark.parametrize("other", [{}, {"mpp": 0.25}, {"mask": "part.json"}, {"label": ""}])
def test_a_training_file_cannot_be_external(other):
    copy = {"slide_id": "x", "path": "0.svs", "patient_id": "stranger", "label": "a", "cohort": "far"} | other
    with pytest.raises(StudyError, match='"x" is in the cohort "far", but its patient shares a file with "s0"'):
        study([*cohort(), copy])


def test_cores_of_one_slide_are_different_patients():
    rows = [row | {"path": "array.svs", "mask": f"{row['slide_id']}.json"} for row in cohort()]
    assert len({slide.group for slide in study(rows).training.endpoints["label"].splitting.slides}) == 12


def test_given_folds_must_keep_sites_and_copies_together():
    rows = cohort(fold=lambda n: n // 4, site=lambda n: f"h{n // 2}")
    by_site = {"train": {"group_by": "site"}}
    assert study(rows, **by_site).training.endpoints["label"].folds == ["0", "1", "2"]
    with pytest.raises(StudyError, match='site "h0" lies in the folds "0", "2"'):
        study([*rows[:-1], rows[-1] | {"site": "h0"}], **by_site)
    with pytest.raises(StudyError, match="copies of one file"):
        study([*rows[:-1], rows[-1] | {"path": "0.svs"}])


def test_an_unlabelled_slide_that_links_two_patients_joins_their_folds():
    link = {"slide_id": "x", "path": "1.svs", "patient_id": "p0"}
    groups = {
        slide.slide_id: slide.group for slide in study([*cohort(), link]).training.endpoints["label"].splitting.slides
    }
    assert groups["s0"] == groups["s1"] and len(set(groups.values())) == 11


@given(st.lists(st.lists(st.integers(0, 12), min_size=1, max_size=4), max_size=10))
def test_linking_finds_the_connected_components(groups):
    graph = networkx.compose_all([networkx.Graph(), *map(networkx.path_graph, groups)])
    found = linked([[Sample(str(number), "") for number in group] for group in groups])
    assert sorted(sorted(int(sample.slide_id) for sample in group) for group in found) == sorted(
        map(sorted, networkx.connected_components(graph))
    )


def test_check_describes_the_labels_and_warns_only_of_a_site_that_gives_them_away():
    def lines(site):
        rows = cohort(120, site=site, time=lambda n: 1 + n, event=lambda n: int(n < 30))
        return "\n".join(describe_labels(*study(rows).check.labels))

    text = lines(lambda n: f"h{n % 2}")
    assert 'Class "b": 60 slides of 60 patients. This class is explained.' in text
    assert "120 patients, 30 with an event" in text and "The site alone predicts the label with AUROC 1.00" in text
    assert not any("site" in lines(lambda n, seed=seed: digest(seed, n)[0]) for seed in range(20))


def feature_set(**settings):
    return keys.feature_set(FeatureSettings(**settings).recipe(), "tiles", Fingerprints([Path("cache")], Path("sums")))


@pytest.mark.parametrize("field", [field.name for field in fields(Backbone)])
def test_every_field_of_a_preset_that_shapes_features_names_their_folder(monkeypatch, field):
    before = feature_set(backbone="uni")
    monkeypatch.setitem(PRESETS, "uni", replace(PRESETS["uni"], **{field: "changed"}))
    # A set records its precision, and keeps it.
    assert (feature_set(backbone="uni") == before) == (field in (*DESCRIPTIVE_FIELDS, "half"))


@pytest.mark.parametrize("name", [name for name, preset in PRESETS.items() if preset.repository])
def test_every_preset_keeps_the_folder_that_it_had_in_release_0_1_0(name):
    preset, values = PRESETS[name], {"mean": None, "std": None, "input_size": None, "stain": "none", "grid": False}
    recipe = [preset.repository, preset.normalisation, preset.pooling, preset.stage, []]
    assert (
        feature_set(backbone=name, batch_size=3)
        == f"{name}-{digest(1, 'tiles', recipe, values | {'precision': 'auto'})}"
    )


def test_a_detectors_origin_names_its_detections_and_the_vote_does_not():
    def key(**settings):
        return keys.detection_set(CellMap(source="cells", command="cellvit", **settings).for_fitting())

    released = digest(1, {"classes": {}, "scale": None, "command": "cellvit", "output": "**/cell_detection.json*"})
    assert key() == key(min_count=3, rename={"a": "b"}) == released != key(origin="bounds")


@pytest.mark.parametrize(
    ("own", "other", "named"),
    [
        ({}, {}, False),
        ({"ignore": "C2"}, {}, True),
        ({}, {"explain": {"benign": "c3"}}, True),
        ({}, {"explain": {"queries": "C1 AND NOT C2"}}, True),
        ({}, {"explain": {"benign": "Stroma"}}, False),
        ({}, {"concepts": {"r": {"source": "regions", "map": "found", "target": "C1"}}}, True),
    ],
)
def test_any_mention_of_a_cluster_counts_as_a_name(own, other, named):
    maps = {"found": {"source": "clusters"} | own} | other.get("concepts", {})
    assert has_names("found", parse_config({"samples": "s"} | other | {"concepts": maps})) == named
