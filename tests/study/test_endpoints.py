"""From the config and the tables to each endpoint's cases and targets."""

import numpy as np
import pandas as pd
import pytest

from pipeline_lib.planning.orphans import orphans
from pipeline_lib.study.config import parse_config
from pipeline_lib.study.errors import StudyError
from studies import planned

OS, GRADE, AGE = {"time": "OS.time", "event": "OS"}, {"label": "Grade"}, {"value": "age"}


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    numbers = np.arange(60)
    for number in numbers:
        np.save(f"s{number:02d}.npy", np.full((2, 3), number))
    sheet = {"features": [f"s{number:02d}.npy" for number in numbers], "patient_id": numbers}
    pd.DataFrame(sheet | {"site": ["01", "02", "03", "04"] * 15}).to_csv("samples.csv", index=False)

    def make(cells={}, **config):
        columns = {
            "grade": ["G2", "g3", "G4"] * 20,
            "age": numbers + 20,
            "OS.time": numbers * 7,
            "OS": ["Dead", "Alive"] * 30,
        }
        clinical = pd.DataFrame({"patient_id": numbers, "treated": ["yes", "no", ""] * 20} | columns).astype(str)
        for place, text in cells.items():
            clinical.loc[place] = text
        clinical.to_csv("clinical.csv", index=False)
        return planned(parse_config({"samples": "samples.csv", "clinical": "clinical.csv"} | config))

    return make


def targets(study, endpoint):
    return {case.slide_id: case.target for case in study.training.endpoints[endpoint].cases}


def test_a_patient_without_one_value_serves_the_other_endpoints(plan):
    study = plan({(0, "age"): "n/a", (1, "OS"): ""}, endpoints={"os": OS, "age": AGE})
    assert [targets(study, "os")[slide] for slide in ("s00", "s01", "s02")] == [(0, 1), None, (14, 1)]
    assert [targets(study, "age")[slide] for slide in ("s00", "s01")] == [None, (21,)]


def test_classes_merge_whatever_their_letter_case(plan):
    study = plan(endpoints={"grade": GRADE | {"merge": {"high": ["G3", "g4"]}}})
    record = study.training.endpoints["grade"].record
    assert (record.classes, record.positive) == (["G2", "high"], "high")
    assert list(targets(study, "grade").values())[:3] == [(0,), (1,), (1,)]


def test_adding_or_renaming_an_endpoint_changes_no_other_model(plan):
    def models(**endpoints):
        return {folder for folder in plan(endpoints=endpoints).steps() if folder.startswith(("models/", "fits/"))}

    assert models(os=OS) == models(survival=OS) < models(age=AGE, os=OS, grade=GRADE)


def test_left_out_cases_enter_nothing_and_their_faults_do_not_count(plan):
    endpoints = {"os": OS | {"include": {"treated": True}}, "grade": GRADE}
    study = plan({(3, "OS.time"): "-5", (1, "OS.time"): "soon"}, endpoints=endpoints, exclude={"site": "04"})
    assert len(study.slides.keys) == 45 and "s03" not in study.slides.keys
    assert list(targets(study, "os")) == [f"s{number:02d}" for number in range(0, 60, 3) if number % 4 != 3]
    followed_up = [
        row.slide_id for row in study.steps()["steps/cohort"].endpoints["grade"].patients if row.event is not None
    ]
    assert followed_up == list(targets(study, "os"))


def test_cleaning_keeps_the_features_of_a_case_that_is_left_out(plan):
    everyone = plan()
    store = everyone.slides.folder.store("s03", everyone.slides.keys["s03"])
    store.mkdir(parents=True)
    (store / "zarr.json").write_text('{"attributes": {"slide_id": "s03", "key": "k"}}')
    assert store not in set(orphans(plan(exclude={"site": "04"})))


@pytest.mark.parametrize(
    ("external", "expected"),
    [({"site": ["01", "02"]}, ["01", "02", None]), ({"site": {"North": ["01", "03"]}}, ["North", None, "North"])],
)
def test_external_cohorts_from_a_column(plan, external, expected):
    study = plan(endpoints={"age": AGE}, external=external)
    assert [sample.cohort for sample in study.samples[:3]] == expected
    assert len(study.training.endpoints["age"].splitting.slides) == 30


def test_an_endpoint_is_not_its_own_covariate(plan):
    study = plan(endpoints={"age": AGE, "os": OS}, covariates=["Age", "grade"])
    assert [each.covariates for each in study.training.endpoints.values()] == [["grade"], ["Age", "grade"]]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"columns": {"label": "age"}}, "60 different numbers, .* regression, set endpoints: {label: {value: "),
        ({"endpoints": {"x": {"label": "age"}}, "include": {"site": "01"}}, "15 different numbers.* {x: {value: age}}"),
        ({"endpoints": {"x": {"label": "grade", "value": "age"}}}, '"x" needs one of'),
        ({"endpoints": {"x": {"time": "OS.time"}}}, "endpoints.x.event: this key is required"),
        ({"endpoints": {"x": AGE | {"positive": "old"}}}, "endpoints.x.positive: unknown key"),
        ({"endpoints": {"x": {"value": "aeg"}}}, 'no column "aeg". Did you mean "age"'),
        ({"endpoints": {"x": GRADE | {"merge": {"high": ["G5"]}}}}, 'endpoints.x.merge: no case has the value "G5"'),
        ({"endpoints": {"x": GRADE | {"merge": {"a": ["G2"], "b": ["G2", "G4"]}}}}, '"G2" is under both "a" and "b"'),
        ({"endpoints": {"x": GRADE | {"positive": "G1"}}}, 'endpoints.x.positive: no slide has the label "G1"'),
        ({"endpoints": {"x": OS | {"include": {"site": ["02", "04"]}}}}, "0 patient.s. with an event"),
        ({"endpoints": {"x": OS | {"event_values": "Gone"}}}, 'endpoints.x.event_values: no "event" is "Gone"'),
        ({"endpoints": {"x": AGE}, "external": {"site": [1]}}, "Put codes with leading zeros in quotes"),
        ({"endpoints": {"x": AGE}, "include": {"hospital": "A"}}, 'no column "hospital"'),
        ({"endpoints": {"x": AGE}, "subgroups": "sex"}, 'no column "sex"'),
    ],
)
def test_a_mistake_gets_a_line_that_names_it(plan, config, message):
    with pytest.raises(StudyError, match=message) as raised:
        plan(**config)
    assert len(raised.value.problems) == 1 or "event_values" in message


def test_a_value_that_nearly_matches_is_not_silently_left_out(plan):
    with pytest.raises(StudyError, match=r'"G2\." may or may not mean "G2"'):
        plan({(3, "grade"): "G2."}, endpoints={"age": AGE}, include={"grade": ["G2", "G4"]})


def test_a_cell_that_is_no_number_is_named(plan):
    with pytest.raises(StudyError, match=r'clinical\.csv, row 5, column "age": ">89" is not a plain number'):
        plan({(3, "age"): ">89"}, endpoints={"age": AGE})
