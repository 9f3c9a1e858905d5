import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline_lib.storage.files import file_name
from pipeline_lib.study.config import parse_config
from pipeline_lib.study.errors import StudyError
from pipeline_lib.study.names import likely_positive
from pipeline_lib.study.samples import read_sheet
from pipeline_lib.tables.reading import read_table
from pipeline_lib.tables.values import natural_order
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
    text += "b.svs,4,0\n"
    assert "event_values" in sheet(tmp_path, text, columns=columns).problems[0][1]
    assert summary(sheet(tmp_path, text, columns=columns, cohort={"event_values": [0]})) == [
        ("a", None, 3, 0),
        ("b", None, 4, 1),
    ]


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


@pytest.mark.parametrize(
    ("classes", "positive"),
    [
        *((pair, pair[0]) for pair in [("HPV+", "HPV−"), ("HPV+", "HPV-"), ("high", "low"), ("mutant", "wild type")]),
        *((pair, pair[0]) for pair in [("MSI-H", "MSS"), ("LUAD", "normal"), ("Responder", "non-responder")]),
        *((pair, pair[0]) for pair in [("ER_pos", "ER_neg"), ("high", "low", "medium"), ("1", "0"), ("LUSC", "LUAD")]),
    ],
)
def test_the_names_show_which_class_is_positive(classes, positive):
    assert likely_positive(natural_order(classes)) == positive


@pytest.mark.parametrize(
    ("separator", "times", "expected"),
    [
        (";", ["1.125", "2.410", "875"], None),
        ("\t", ["1.125", "875"], None),
        (";", ["1.125", "12.5"], [1.125, 12.5]),
        (";", ["1,125", "12,5"], [1.125, 12.5]),
        (",", ["1.125", "12"], [1.125, 12]),
        (";", ["1\xa0125", "1'200,5"], [1125, 1200.5]),
    ],
)
def test_a_dot_that_may_group_thousands_is_not_guessed(tmp_path, separator, times, expected):
    rows = [["path", "time", "mpp"], *([f"{number}.svs", time, "1.008"] for number, time in enumerate(times))]
    found = sheet(tmp_path, "\n".join(map(separator.join, rows)))
    if expected:
        assert [time for _, _, time, _ in summary(found)] == expected
    else:
        assert {column for column, _ in found.problems} == {"time"} and "thousands" in found.problems[0][1]


def test_spreadsheet_ids_and_missing_codes(tmp_path):
    text = "path,patient_id,label\na.svs,#N/A,n.d.\nb.svs,#N/A,x\nc.svs,3,999\nd.svs,3.0,ND\ne.svs,NA,#VALUE!\n"
    samples = sheet(tmp_path, text, missing_values=[999]).samples
    assert [sample.patient_id for sample in samples] == ["a", "b", "3", "3", "NA"]
    assert [sample.label for sample in samples] == [None, "x", None, "ND", None]


@pytest.mark.parametrize(
    ("values", "cohort", "expected"),
    [
        (["Alive", "Dead"], {"event_values": ["Deceased"]}, 'no "event" is "Deceased"'),
        (["Alive", "Dead", "Dead of disease"], {"event_values": ["Dead"]}, '"Dead of disease" may or may not'),
        (["Dead", "Dead of disease"], {"event_values": ["Dead"]}, '"Dead of disease" may or may not'),
        (["0", "1", "2"], {"event_values": [1]}, '"2" may or may not'),
        (["1", "2"], {"event_values": [2]}, [0, 1]),
        (["Alive with disease", "DOD", "DOC"], {"event_values": ["dod"], "censored_values": ["DOC"]}, [0, 1, 0]),
    ],
)
def test_every_event_value_is_accounted_for(tmp_path, values, cohort, expected):
    found = sheet(
        tmp_path, "path,event\n" + "".join(f"{n}.svs,{text}\n" for n, text in enumerate(values)), cohort=cohort
    )
    if isinstance(expected, str):
        assert expected in found.problems[0][1]
    else:
        assert [event for *_, event in summary(found)] == expected


def test_a_patients_other_cancers_give_no_label(tmp_path):
    header = "cases.submitter_id\tdiagnoses.diagnosis_is_primary_disease\tdiagnoses.stage\tdemographic.vital_status\n"
    rows = "a false I Dead,a true III Dead,a '-- IV Dead,b false I Alive,b true '-- Alive,c false I Dead,d '-- II Alive"
    columns = {"patient_id": "cases.submitter_id", "label": "diagnoses.stage", "event": "demographic.vital_status"}
    clinical = header + rows.replace(" ", "\t").replace(",", "\n")
    found = sheet(tmp_path, "path\na.svs\nb.svs\nc.svs\nd.svs", clinical=clinical, columns=columns)
    assert summary(found) == [("a", "III", None, 1), ("b", None, None, 0), ("c", None, None, 1), ("d", "II", None, 0)]


def test_a_table_in_another_encoding_is_told_how_to_be_saved(tmp_path):
    (tmp_path / "s.csv").write_bytes("path\nmüller.svs".encode("cp1252"))
    with pytest.raises(StudyError, match='save it as "CSV UTF-8"'):
        read_table(tmp_path / "s.csv", ["path"])


@pytest.mark.parametrize(
    ("names", "shared"),
    [
        ("patient_004_node_0 patient_004_node_1 patient_005_node_0", True),
        ("S19-1234_A1 S19-1234_B2 S19-2000_A1", True),
        ("K17_block1 K17_block2 K18_block1", True),
        ("tumor_001 tumor_002 normal_001", False),
        ("case2020_1 case2020_2 case2020_3", False),
        ("case_1 case_10 case_11", False),
    ],
)
def test_names_that_suggest_shared_patients_stop_a_sheet_without_patients(tmp_path, names, shared):
    found = sheet(tmp_path, "path\n" + "".join(f"{name}.tif\n" for name in names.split()))
    assert [column for column, _ in found.problems] == ["patient_id"] * shared
