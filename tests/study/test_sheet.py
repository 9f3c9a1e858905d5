import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline_lib.storage.files import file_name
from pipeline_lib.study.config import parse_config
from pipeline_lib.study.errors import StudyError
from pipeline_lib.study.samples import read_sheet
from pipeline_lib.tables.reading import read_table
from pipeline_lib.tables.writing import write_table
from studies import planned

CLEAN = "slide_id,path,label,time,event\n007,a.svs,None,1.5,1\nNA,b.svs,Tumor,20,0\nx.1,c.svs,Tumor,,\n"
EXPECTED = [("007", "None", 1.5, 1), ("NA", "Tumor", 20, 0), ("x.1", "Tumor", None, None)]


def sheet(folder, text, name="samples.csv", clinical=None, **config):
    (folder / name).write_bytes(text.encode())
    if clinical:
        (folder / "clinical.tsv").write_text(clinical)
        config["clinical"] = str(folder / "clinical.tsv")
    return read_sheet(parse_config({"samples": str(folder / name), **config}))


def summary(found):
    assert found.problems == []
    return [(sample.slide_id, sample.label, sample.time, sample.event) for sample in found.samples]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace("1.5", "1,5"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "My study, 2026\n\n# exported\n" + CLEAN + ",,,,\n\n",
        CLEAN.replace("slide_id,path,label", "Slide ID,PATH,Label").replace(",Tumor", ", Tumor "),
        CLEAN.replace("c.svs,Tumor,,", "c.svs,tumor,[Not Available],'--"),
        CLEAN.replace("1.5,1", "1.5,1:DECEASED").replace("20,0", "20,Alive"),
        CLEAN + "007,a.svs,None,1.5,1\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert summary(sheet(tmp_path, text)) == EXPECTED


def test_xlsx_with_a_title_and_a_sheet_of_notes(tmp_path):
    with pd.ExcelWriter(tmp_path / "s.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="Notes")
        pd.DataFrame([row.split(",") for row in ["A title", *CLEAN.splitlines()]]).to_excel(
            book, sheet_name="Data", header=False, index=False
        )
    assert summary(read_sheet(parse_config({"samples": str(tmp_path / "s.xlsx")}))) == EXPECTED


@pytest.mark.parametrize("text", ["1,234.5", "1.234,5", "1 234,5", "1234,5"])
def test_thousands_separators_where_they_are_clear(tmp_path, text):
    assert summary(sheet(tmp_path, f"path;time;event\na.svs;{text};1\n")) == [("a", None, 1234.5, 1)]


def test_ids_from_file_names_keep_their_dots(tmp_path):
    found = sheet(tmp_path, "path\nTCGA-01.AB-CD.svs\nb.OME.TIFF\n")
    assert [(each.slide_id, each.patient_id) for each in found.samples] == [("TCGA-01.AB-CD",) * 2, ("b", "b")]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("path\na.svs\na.ndpi\n", '"a.svs", "a.ndpi"'),
        ("path,time,event\na.svs,3,2\n", 'coding "2" is unclear'),
        ('path,time,event\na.svs,"1,234",1\n', "thousands separator"),
        ("path,time,event\na.svs,-3,1\n", "row 2"),
        ("path,mpp\na.svs,1000\n", "not between"),
        ("path,patient_id,time\na.svs,p,3\nb.svs,P,4\n", "Keep one"),
    ],
)
def test_what_is_unclear_is_named(tmp_path, text, words):
    assert words in " ".join(message for _, message in sheet(tmp_path, text).problems)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a.svs,x\nb.svs,y\n", "no header"),
        ('path,label\na.svs,"x\nb.svs,y\nc.svs,y\n', "quotation"),
        ("path,time\na.svs,1,5\n", "more cells"),
    ],
)
def test_unreadable_tables(tmp_path, text, words):
    with pytest.raises(StudyError, match=words):
        sheet(tmp_path, text)


def test_clinical_table_with_repeated_rows_and_two_time_columns(tmp_path):
    clinical = (
        "#comment\ncase\tstate\tdeath\tseen\np1\tDead\t10\t'--\np1\tDead\t10\t4\np2\tAlive\t'--\t7\nother\t?!\tx\t\n"
    )
    columns = {"patient_id": "case", "event": "state", "time": ["death", "seen"]}
    found = sheet(tmp_path, "path,patient_id\na.svs,P1\nb.svs,p2\nc.svs,p3\n", clinical=clinical, columns=columns)
    assert summary(found) == [("a", None, 10, 1), ("b", None, 7, 0), ("c", None, None, None)]
    assert '"p3"' in found.notes[0]


def test_a_censoring_column_is_not_taken_for_events(tmp_path):
    text, columns = "path,time,censored\na.svs,3,1\n", {"event": "censored"}
    assert "event_values" in sheet(tmp_path, text, columns=columns).problems[0][1]
    assert summary(sheet(tmp_path, text, columns=columns, cohort={"event_values": [0]})) == [("a", None, 3, 0)]


def test_all_problems_come_at_once_and_only_for_the_stages_asked_for(tmp_path):
    (tmp_path / "a.svs").touch()
    (tmp_path / "s.csv").write_text("path,label,time,event,cells\na.svs,x,soon,1,gone.csv\n")
    config = parse_config(
        {"samples": str(tmp_path / "s.csv"), "results": str(tmp_path / "r"), "concepts": {"c": {"source": "cells"}}}
    )
    assert [slide.slide_id for slide in planned(config, targets=["features"]).slides.unembedded] == ["a"]
    with pytest.raises(StudyError) as caught:
        planned(config)
    assert [word in str(caught.value) for word in ("soon", "gone.csv", "1 class")] == [True] * 3


@pytest.mark.parametrize(
    ("column", "values", "words"),
    [
        ("fold", "0,1,2,0,1,2,1", "more than one fold"),
        ("cohort", ",,,,,,ext", "more than one cohort"),
        ("site", "a,a,a,a,a,a,a", "too few"),
    ],
)
def test_leaks_and_small_classes_stop_before_training(tmp_path, column, values, words):
    rows = [f"{at}.svs,p{at % 6},{'ab'[at % 6 // 3]},{value}" for at, value in enumerate(values.split(","))]
    for at in range(7):
        (tmp_path / f"{at}.svs").write_text(str(at))
    (tmp_path / "s.csv").write_text("\n".join([f"path,patient_id,label,{column}", *rows]))
    with pytest.raises(StudyError, match=words):
        planned(parse_config({"samples": str(tmp_path / "s.csv")}))


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"tiles": {"mp": 1}}, 'config, tiles.mp: unknown key. Did you mean "mpp"?'),
        ({"concepts": {"a": {"source": "cell"}}}, 'Did you mean "cells"?'),
        ({"concepts": {"a": {"source": "clusters", "cont": 3}}}, 'concepts.a.cont: unknown key. Did you mean "count"?'),
        ({"train": {"models": {"transmill": {}}}}, 'Did you mean "transmil"?'),
        ({"train": {"models": {"transmil": {"search": {"dropout": [2]}}}}}, "dropout"),
        ({"concepts": {"a": {"source": "combine", "maps": ["a", "a"]}}}, "build on each other"),
        ({"concepts": {"../a": {"source": "cells"}}}, "letters, digits"),
    ],
)
def test_config_errors_take_one_line(config, words):
    with pytest.raises(StudyError) as caught:
        parse_config({"samples": "s", **config})
    assert words in str(caught.value)
    assert "\n" not in str(caught.value)


@given(st.text(min_size=1), st.text(min_size=1))
def test_file_names_are_harmless_and_distinct(one, other):
    assert "/" not in file_name(one) and not file_name(one).startswith(".") and len(file_name(one * 99).encode()) < 200
    assert (file_name(one) == file_name(other)) == (one == other)


def test_formulas_stay_text_and_read_back(tmp_path):
    names = ["=1+1", "@x", "+cmd|' /C'", "HPV-", "-", "-1.5"]
    write_table(tmp_path / "t.tsv", pd.DataFrame({"id": names, "value": -1.0}))
    assert [line.split("\t")[0] for line in (tmp_path / "t.tsv").read_text().splitlines()[1:]] == [
        "'=1+1",
        "'@x",
        "'+cmd|' /C'",
        "HPV-",
        "-",
        "-1.5",
    ]
    assert read_table(tmp_path / "t.tsv", ["id"]).values("id") == names


@pytest.mark.parametrize(
    ("file", "columns", "patient", "expected"),
    [
        (
            "hnsc/data_clinical_patient.txt",
            {"time": "OS_MONTHS", "event": "OS_STATUS", "label": "SEX"},
            "TCGA-BA-4074",
            ("Male", 15.18, 1),
        ),
        (
            "tables/gdc_lusc.tsv",
            {
                "patient_id": "submitter_id",
                "time": ["days_to_death", "days_to_last_follow_up"],
                "event": "vital_status",
            },
            "TCGA-52-7812",
            (None, 835, 1),
        ),
        (
            "tables/gdc_coad.tsv",
            {
                "patient_id": "cases.submitter_id",
                "time": "diagnoses.days_to_last_follow_up",
                "event": "demographic.vital_status",
            },
            "TCGA-F4-6854",
            (None, 16, 0),
        ),
        (
            "tables/TCGA-CDR-SupplementalTableS1.xlsx",
            {"patient_id": "bcr_patient_barcode", "time": "OS.time", "event": "OS", "label": "type"},
            "TCGA-OR-A5J1",
            ("ACC", 1355, 1),
        ),
        (
            "tables/TCGA-HNSC-DX_CLINI.xlsx",
            {"patient_id": "PATIENT", "label": "gender"},
            "TCGA-4P-AA8J",
            ("male", None, None),
        ),
        ("tables/camelyon16_reference.csv", {"patient_id": 1, "label": 4}, "test_003", ("None", None, None)),
    ],
)
def test_real_clinical_tables(tmp_path, data, file, columns, patient, expected):
    (tmp_path / "s.csv").write_text(f"path,patient_id\na.svs,{patient}\n")
    found = read_sheet(
        parse_config({"samples": str(tmp_path / "s.csv"), "clinical": str(data / file), "columns": columns})
    )
    assert summary(found) == [("a", *expected)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("path,Case ID\na.svs,p1\nb.svs,P1\n", "Set columns: {patient_id: Case ID}"),
        ("path\nTCGA-CN-6024-01Z-00-DX1.svs\nTCGA-CN-6024-01Z-00-DX2.svs\n", "share their TCGA barcode"),
    ],
)
def test_slides_of_an_unnamed_patient_never_become_two_patients(tmp_path, text, words):
    ((column, message),) = sheet(tmp_path, text).problems
    assert column == "patient_id" and words in message
    assert sheet(tmp_path, text.replace("P1", "p2").replace("6024", "6025", 1)).problems == []


def test_a_cohort_on_every_labelled_slide_is_refused(tmp_path):
    (tmp_path / "a.svs").touch()
    (tmp_path / "samples.csv").write_text("path,label,cohort\na.svs,x,TCGA\n")
    with pytest.raises(StudyError, match="marks it as external"):
        planned(parse_config({"samples": str(tmp_path / "samples.csv")}))
