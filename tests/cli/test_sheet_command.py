import pytest

from pipeline_lib.cli.main import main


def sheet(tmp_path, names, labels, *options):
    for name in names:
        (tmp_path / name).touch()
    (tmp_path / "labels.csv").write_text(labels)
    main(["sheet", str(tmp_path), str(tmp_path / "labels.csv"), "--output", str(tmp_path / "s.tsv"), *options])
    return [line.split("\t") for line in (tmp_path / "s.tsv").read_text().splitlines()[1:]]


def test_slides_match_their_own_id_or_their_patients(tmp_path, capsys):
    rows = sheet(tmp_path, ["p1_a.svs", "p1_b.svs", "p10.ndpi", "p2.x.svs"], "Patient;Label\nP1;yes\np10;no\np7;no\n")
    assert rows == [
        ["p10", "p10.ndpi", "no", "p10"],
        ["p1_a", "p1_a.svs", "yes", "P1"],
        ["p1_b", "p1_b.svs", "yes", "P1"],
        ["p2.x", "p2.x.svs", "", "p2.x"],
    ]
    assert '"p7"' in capsys.readouterr().out
    with pytest.raises(SystemExit, match="already lists"):
        sheet(tmp_path, [], "id,label\n")


def test_the_tables_patients_and_sites_reach_the_sheet(tmp_path):
    rows = sheet(tmp_path, ["a.svs", "b.svs"], "Case ID,slide,label,site,age\np1,a,yes,x,50\np1,b,no,,50\n")
    assert rows == [["a", "a.svs", "yes", "p1", "x"], ["b", "b.svs", "no", "p1", ""]]


def test_a_table_without_a_header(tmp_path):
    assert sheet(tmp_path, ["t_001.tif"], "t_001,Tumor,IDC\n", "--id", "1", "--label", "2") == [
        ["t_001", "t_001.tif", "Tumor", "t_001"]
    ]


@pytest.mark.parametrize(
    ("names", "labels", "words"),
    [
        (["a.svs"], "id,label\na,x\na,y\n", "Keep one"),
        (["a.svs"], "slide,patient,label\na,p,x\na,q,x\n", "more than one patient_id"),
        (["a.svs", "a.tif"], "", "share one"),
        (["a.svs"], "id,label\nb,x\n", "none of its ids"),
    ],
)
def test_nothing_is_guessed(tmp_path, names, labels, words):
    with pytest.raises(SystemExit, match=words):
        sheet(tmp_path, names, labels)


def test_init_overwrites_nothing(tmp_path):
    main(["init", str(tmp_path)])
    with pytest.raises(SystemExit, match="already has"):
        main(["init", str(tmp_path)])
