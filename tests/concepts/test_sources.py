import json
import sys

import numpy as np
import pytest
import shapely

import making
from making import grid
from pipeline_lib.concepts.external import run_detector
from pipeline_lib.concepts.maps import NONE, Fit, NoConcepts, SlideConcepts, SlideInput, write_map
from pipeline_lib.concepts.sources import ASSIGN, FIT
from pipeline_lib.geometry.annotations import read_annotations
from pipeline_lib.geometry.cells import Cells
from pipeline_lib.geometry.documents import Frame
from pipeline_lib.report.geojson import concept_geojson
from pipeline_lib.stages.concept_tables import tabulate_concepts
from pipeline_lib.steps.concepts import ConceptTables
from pipeline_lib.storage.arrays import write_arrays
from pipeline_lib.study.config import parse_config
from pipeline_lib.study.errors import StudyError
from pipeline_lib.study.settings.concepts import CellMap, TableMap


def settings(**options):
    parents = {name: {"source": "cells"} for name in ("a", "b")}
    return parse_config({"samples": "s", "concepts": parents | {"m": options}}).concepts["m"]


def outlines(path, **boxes):
    features = [
        {"geometry": shapely.geometry.mapping(shapely.box(*box)), "properties": {"classification": name}}
        for name, box in boxes.items()
    ]
    path.write_text(json.dumps(features))
    return path


def assigned(tmp_path, options, patches=None, features=None, **given):
    found = ASSIGN[options["source"]](
        settings(**options),
        SlideInput("s", making.store(tmp_path / "s.zarr", patches or grid(4, 1), features), **given),
    )
    return [None if code == NONE else found.names[code] for code in found.codes]


def test_normal_mix_and_tumor(tmp_path):
    file = outlines(tmp_path / "a.json", TUMOR=(0, 0, 30, 10), hole=(10, 0, 11, 1), ink=(30, 0, 40, 10))
    lesion = {"source": "annotations", "target": "Tumor", "exclude": "hole"}
    with pytest.raises(StudyError, match='"ink"'):
        assigned(tmp_path, lesion, file=file)
    assert assigned(tmp_path, lesion | {"ignore": "ink"}, file=file) == ["Tumor", "Mix", "Tumor", "Normal"]
    assert assigned(tmp_path, lesion, lesion_free=True) == ["Normal"] * 4
    with pytest.raises(NoConcepts, match="no annotation file"):
        assigned(tmp_path, lesion)
    with pytest.raises(NoConcepts, match="touch no patch"):
        assigned(tmp_path, lesion, file=outlines(tmp_path / "far.json", Tumor=(900, 0, 990, 10)))


def test_one_concept_per_group_where_the_inner_outline_wins(tmp_path):
    file = outlines(tmp_path / "a.json", gland=(0, 0, 33, 10), necrosis=(10, 0, 20, 10))
    assert assigned(tmp_path, {"source": "annotations"}, file=file) == ["gland", "necrosis", "gland", None]
    assert assigned(tmp_path, {"source": "annotations", "background": "rest"}, file=file)[3] == "rest"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["a", "b", None, None]),
        ({"rename": {"b": "bc", "C": "bc"}}, ["bc", "bc", None, None]),
        ({"ignore": "a"}, ["b", "b", None, None]),
        ({"min_count": 2}, ["a", None, None, None]),
        ({"min_share": 0.5}, [None, "b", None, None]),
    ],
)
def test_cells_vote(tmp_path, options, expected):
    (tmp_path / "c.csv").write_text("x,y,class\n" + "".join(f"1,1,{name}\n" for name in "aaabbcc") + "10,0,b\n")
    assert assigned(tmp_path, {"source": "cells", **options}, file=tmp_path / "c.csv") == expected


def test_cells_at_the_wrong_scale_are_named(tmp_path):
    (tmp_path / "c.csv").write_text("x,y,class\n" + "".join(f"{4 * x},5,a\n" for x in range(40)))
    with pytest.raises(NoConcepts, match="25% of its cells"):
        assigned(tmp_path, {"source": "cells"}, file=tmp_path / "c.csv")


@pytest.mark.parametrize(
    "rows", ["x,y,concept\n10,0,b\n0,0,a\n20,0,NA\n", "x,y,concept\n5,5,a\n15,5,b\n", "concept\na\nb\nNA\nNA\n"]
)
def test_a_ready_table_of_corners_centres_or_rows(tmp_path, rows):
    (tmp_path / "t.csv").write_text(rows)
    assert assigned(tmp_path, {"source": "table"}, file=tmp_path / "t.csv") == ["a", "b", None, None]


def test_regions_are_smoothed_and_bordered_in_microns(tmp_path):
    tumour = np.zeros((7, 12), int)
    tumour[:, :4], tumour[3, 1], tumour[3, 9] = 1, 0, 1
    parents = {"a": SlideConcepts(tumour.ravel(), ["x", "t"])}
    found = assigned(
        tmp_path, {"source": "regions", "map": "a", "target": "t", "border_um": 20}, grid(12, 7), parents=parents
    )
    assert found == (["Tumor"] * 4 + ["Border"] * 2 + ["Non-Tumor"] * 6) * 7


def test_two_maps_combine(tmp_path):
    parents = {
        "a": SlideConcepts(np.array([0, 1, 1, NONE]), ["In", "Out"]),
        "b": SlideConcepts(np.array([0, 0, 1, 1]), ["x", "y"]),
    }
    assert assigned(
        tmp_path, {"source": "combine", "maps": ["a", "b"], "keep": ["In-x", "Out-y"]}, parents=parents
    ) == ["In-x", None, "Out-y", None]


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"source": "clusters", "count": 2, "rename": {"C1": "large"}}, ["large", "C2"]),
        ({"source": "classifier", "background": "rest"}, ["rest", "T"]),
    ],
)
def test_learnt_maps_carry_over_to_a_new_slide(tmp_path, options, names):
    random, truth = np.random.default_rng(0), np.arange(60) >= 40

    def features():
        return (random.normal(size=(60, 8)) + 50 + 4 * truth[:, None]).astype(np.float32)

    file = outlines(tmp_path / "a.json", T=(400, 0, 600, 10))
    slides = [
        SlideInput(str(at), making.store(tmp_path / f"{at}.zarr", grid(60, 1), features()), file) for at in range(3)
    ]
    FIT[options["source"]](settings(**options), slides, 0).write(tmp_path / "fit.npz")
    fit = Fit.read(tmp_path / "fit.npz")
    assert assigned(tmp_path, options, grid(60, 1), features(), fitted=fit) == [names[each] for each in truth.tolist()]
    assert fit.scores.get("accuracy") == (1 if options["source"] == "classifier" else None)


def test_an_external_detector_gets_the_slide_as_one_argument(tmp_path):
    program = "import sys; open(sys.argv[1] + '/c.csv', 'w').write('x,y,class\\n' + sys.argv[3] + ',2,' + sys.argv[2])"
    slide = tmp_path / "a b; $(touch x) {out}.svs"
    cells = run_detector(
        settings(
            source="cells",
            command=[sys.executable, "-c", program, "{out}", "{slide}", "{magnification}"],
            output="*.csv",
        ),
        slide,
        Frame(mpp=0.25),
    )
    assert (cells.names, cells.points.tolist()) == ([str(slide)], [[40, 2]])


def test_exported_geojson_reads_back_in_qupaths_frame(tmp_path):
    patches, codes = grid(5, 4), np.random.default_rng(0).integers(-1, 2, 20)
    exported = concept_geojson(patches, SlideConcepts(codes, ["a", "b"]), {"a": "#000000", "b": "#ffffff"}, (7, 3))
    assert all(
        shapely.geometry.shape(each["geometry"]).is_valid and each["properties"]["classification"]["color"]
        for each in exported["features"]
    )
    (tmp_path / "e.geojson").write_text(json.dumps(exported))
    assert np.array_equal(
        read_annotations(tmp_path / "e.geojson", Frame(bounds_origin=(7, 3))).shares(patches, ["b"]), codes == 1
    )


def test_cellvits_detections_of_the_first_release_are_moved_to_the_bounds(tmp_path):
    detector, stored = CellMap(source="cells", command="cellvit"), making.store(tmp_path / "s.zarr", grid(2, 1))
    write_arrays(tmp_path / "old.npz", {"points": np.array([[5.0, 5.0]]), "codes": np.array([0])}, ["A"])
    Cells.of([[15, 5]], ["A"]).save(tmp_path / "new.npz")
    for name in ("old.npz", "new.npz"):
        slide = SlideInput("s", stored, tmp_path / name, Frame(bounds_origin=(10, 0)))
        assert ASSIGN["cells"](detector, slide).codes.tolist() == [NONE, 0]


@pytest.mark.parametrize(("key", "value"), [("rename", {"Tumour": "T"}), ("ignore", ["Tumour"])])
def test_a_name_that_no_slide_has_stops_the_run(tmp_path, key, value):
    def tabulate(**options):
        source = TableMap(source="table", **options)
        slide = SlideInput("s", making.store(tmp_path / "s.zarr", grid(3, 1)), tmp_path / "s.csv")
        write_map(shard, {"s": ASSIGN["table"](source, slide)}, {})
        step = ConceptTables(
            maps=["m"], shards=1, settings={"m": source}, fits={}, clusters={}, labels={"s": None}, sites={}
        )
        tabulate_concepts(settings=step, maps=[shard], fits=[], tables=tmp_path / "t.json", results=tmp_path)

    shard = tmp_path / "m/shard0.npz"
    (tmp_path / "s.csv").write_text("concept\nTumor\nStroma\nFat")
    tabulate(rename={"tumor": "T"}, ignore=["Fat"])
    with pytest.raises(StudyError, match=f'{key}: no slide has "Tumour". Did you mean "Tumor"'):
        tabulate(**{key: value})
