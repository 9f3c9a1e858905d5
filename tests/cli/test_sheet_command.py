import pytest

from making import tissue, write_dicom_series, write_ome_zarr
from pipeline_lib.cli.main import main


def sheet(tmp_path, names, labels, *options):
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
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
    said = capsys.readouterr().out
    assert '"p7"' in said and '"p1_a by P1", "p1_b by P1"' in said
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
        (["a.svs"], "id,stage\na,x\n", "Name yours with --label"),
        (["a.svs"], "name,stage\na,x\n", "--id and --label"),
    ],
)
def test_nothing_is_guessed(tmp_path, names, labels, words):
    with pytest.raises(SystemExit, match=words):
        sheet(tmp_path, names, labels)


def test_init_overwrites_nothing(tmp_path):
    main(["init", str(tmp_path)])
    with pytest.raises(SystemExit, match="already has"):
        main(["init", str(tmp_path)])


def test_a_labs_folder(tmp_path, tmp_path_factory, capsys):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    (elsewhere / "linked.avs").touch()
    (tmp_path / "link").symlink_to(elsewhere)
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "v.vms").write_text("[Virtual Microscope Specimen]\nImageFile=tiles(0,1).jpg\nNoLayers=1\n")
    write_dicom_series(tmp_path / "case1", tissue(256, 256), suffix="")
    for series in ("2.25.7", "2.25.8"):
        write_dicom_series(tmp_path / "flat", tissue(256, 256), series)
    write_ome_zarr(tmp_path / "z.ome.zarr", tissue(256, 256))
    slides = ["a.svs", "with annotations/b.qptiff", "m.mrxs", "mu\u0308ller.tif", "picture.png"]
    others = ["a_mask.tif", "a.png", "thumbnails/b.jpg", "m/Data0000.dat", "m/x.jpg", "tiles(0,1).jpg", "c.vsi"]
    others += [".Trash-1000/old.svs", "$RECYCLE.BIN/old.svs", "._a.svs"]
    rows = sheet(tmp_path, slides + others, "id,label\nM\u00dcLLER,yes\n")
    assert [row[0] for row in rows] == [
        *("2.25.7.1", "2.25.8.1", "a", "b", "case1", "linked", "m", "mu\u0308ller", "picture", "v", "z")
    ]
    assert [row[0] for row in rows if row[2]] == ["mu\u0308ller"]
    said = capsys.readouterr().out
    assert all(words in said for words in ("bioformats2raw", "a_mask.tif", "in the trash"))


def test_nodes_of_one_patient_need_a_pattern(tmp_path):
    names = [f"patient_{patient}_node_{node}.tif" for patient in (900, 901) for node in range(2)]
    labels = "patient,label\n" + "".join(f"{name},x\n" for name in names)
    with pytest.raises(SystemExit, match="--patient-pattern") as stop:
        sheet(tmp_path, names, labels)
    rows = sheet(tmp_path, [], labels, "--patient-pattern", str(stop.value).split("'")[2])
    assert [row[3] for row in rows] == ["patient_900"] * 2 + ["patient_901"] * 2


def test_new_slides_are_added_below_the_old_rows(tmp_path):
    old = b"My study\r\nLabel;Patient;path;remark\r\ncorrected;p9;a.svs;keep  this"
    (tmp_path / "s.tsv").write_bytes(old)
    for _ in range(2):
        sheet(tmp_path, ["a.svs", "p2_b.svs"], "id,label\na,x\np2,y\n", "--add")
        assert (tmp_path / "s.tsv").read_bytes() == old + b"\r\ny;p2;p2_b.svs;\r\n"
