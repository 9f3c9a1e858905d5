import json
from unittest import mock

import cramjam
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from making import grid
from pipeline_lib.geometry.annotations import read_annotations
from pipeline_lib.geometry.cells import read_cells
from pipeline_lib.geometry.coverage import covered_shares
from pipeline_lib.geometry.documents import Frame
from pipeline_lib.geometry.patches import Patches
from pipeline_lib.study.errors import StudyError

SQUARE = [[0, 0], [10, 0], [10, 10], [0, 10], [0, 0]]
POINTS = st.lists(st.tuples(st.integers(-40, 60), st.integers(-40, 60)), min_size=1, max_size=30).map(np.array)


def exact(shape, patches):
    return (
        shapely.area(shapely.intersection(shape, shapely.box(*patches.coords.T, *(patches.coords + patches.side).T)))
        / patches.side**2
    )


def written(folder, name, content):
    (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder / name


@given(POINTS, POINTS, st.integers(1, 25))
def test_points_in_patches_equal_brute_force(corners, points, side):
    offsets = points[:, None] - corners
    expected = np.argwhere(((offsets >= 0) & (offsets < side)).all(axis=2)).tolist()
    assert sorted(np.stack(Patches(corners, side).containing(points), axis=1).tolist()) == expected


@given(POINTS)
def test_shares_equal_shapely(centres):
    shape = shapely.MultiPoint(centres * 3).buffer(25).difference(shapely.Point(50, 50).buffer(12))
    assert covered_shares(shape, grid(15, 15)) == pytest.approx(exact(shape, grid(15, 15)), abs=1e-9)


def test_real_camelyon_outlines_with_exclusions(data):
    outlines = read_annotations(data / "annotations/asap/tumor_036.xml")
    shape = outlines.shapes["metastasis"].difference(outlines.shapes["negative"])
    patches = Patches(grid(30, 30, 448).coords + np.array(outlines.shapes["negative"].bounds[:2], int) - 4000, 448)
    shares = outlines.shares(patches, ["metastasis"], without=["negative"])
    assert ((shares > 0) & (shares < 1)).sum() > 10
    assert shares == pytest.approx(exact(shape, patches), abs=1e-9)


def test_asap_order_decimal_commas_and_a_bow_tie(tmp_path):
    corners = [(2, "10,0", 0), (0, 0, 0), (1, 10, 10), (3, 0, "10,0")]
    vertices = "".join(f'<Coordinate Order="{order}" X="{x}" Y="{y}"/>' for order, x, y in corners)
    xml = (
        '<ASAP_Annotations><Annotations><Annotation Type="Polygon"'
        f' PartOfGroup="_0"><Coordinates>{vertices}</Coordinates></Annotation></Annotations></ASAP_Annotations>'
    )
    assert read_annotations(written(tmp_path, "a.xml", xml)).shapes["_0"].area == 50


def test_imagescope_holes_and_ellipses(tmp_path):
    def region(kind, corners, negative=0):
        vertices = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in corners)
        return f'<Region Type="{kind}" NegativeROA="{negative}"><Vertices>{vertices}</Vertices></Region>'

    regions = (
        region(0, SQUARE)
        + region(1, [(2, 2), (4, 4)], 1)
        + region(2, [(20, 0), (40, 10)])
        + region(4, [(0, 0), (99, 99)])
    )
    path = written(
        tmp_path, "a.xml", f'<Annotations><Annotation Name="T"><Regions>{regions}</Regions></Annotation></Annotations>'
    )
    assert read_annotations(path).shapes["T"].area == pytest.approx(96 + 50 * np.pi, rel=1e-3)


def test_ndpa_nanometres_from_the_centre(tmp_path):
    points = "".join(f"<point><x>{1000 * x + 5000}</x><y>{1000 * y - 2000}</y></point>" for x, y in SQUARE)
    path = written(
        tmp_path,
        "a.ndpa",
        "<annotations><ndpviewstate><title>T</title><annotation"
        f' type="freehand"><pointlist>{points}</pointlist></annotation></ndpviewstate></annotations>',
    )
    frame = Frame(
        (400, 200),
        mpp=0.5,
        properties={"hamamatsu.XOffsetFromSlideCentre": "5000", "hamamatsu.YOffsetFromSlideCentre": "-2000"},
    )
    assert read_annotations(path, frame).shapes["T"].bounds == (200, 100, 220, 120)
    with pytest.raises(StudyError, match="Hamamatsu"):
        read_annotations(path)


@pytest.mark.parametrize(
    ("classification", "name"),
    [({"name": "T"}, "T"), ({"names": ["T", "a"]}, "T: a"), ("T", "T"), ('{"name": "T"}', "T"), (None, "None")],
)
def test_qupath_classes_and_its_cropped_origin(tmp_path, classification, name):
    path = written(
        tmp_path,
        "a.geojson",
        [{"geometry": {"type": "Polygon", "coordinates": [SQUARE]}, "properties": {"classification": classification}}],
    )
    frame = Frame(bounds_origin=(100, 50))
    assert read_annotations(path, frame).shapes[name].bounds == (100, 50, 110, 60)
    assert read_annotations(path, frame, origin="slide").shapes[name].bounds == (0, 0, 10, 10)


def test_a_mask_at_lower_resolution(tmp_path):
    Image.fromarray(np.uint8([[0, 1, 2]])).save(tmp_path / "m.png")
    mask = read_annotations(tmp_path / "m.png", Frame((45, 15)), classes={1: "T"})
    assert mask.groups == ["T", "2"]
    assert mask.shares(grid(4, 1), ["T"]) == pytest.approx([0, 0.5, 1, 0])


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        (
            "a.xml",
            '<!DOCTYPE a [<!ENTITY x "xx"><!ENTITY y "&x;&x;">]><ASAP_Annotations>&y;</ASAP_Annotations>',
            "entities",
        ),
        ("a.xml", "<a>" * 100_000, "nested"),
        ("a.json", "[" * 100_000, "cannot be read"),
        ("a.xml", "<html/>", "not the root"),
        ("a.json", '{"type": "Point", "coordinates": [1, 2]}', "no outlined area"),
    ],
    ids=range(5),
)
def test_bad_files_are_refused(tmp_path, name, content, words):
    with pytest.raises(StudyError, match=words):
        read_annotations(written(tmp_path, name, content))


def test_cell_formats_agree(tmp_path):
    cellvit = {"type_map": {"1": "A"}, "cells": [{"centroid": [10, 20], "type": 1, "offset_global": [99, 99]}]}
    (tmp_path / "c.json.snappy").write_bytes(bytes(cramjam.snappy.compress_raw(json.dumps(cellvit).encode())))
    outline = {"type": "Polygon", "coordinates": [(np.array(SQUARE) + np.array([5, 15])).tolist()]}
    paths = [
        tmp_path / "c.json.snappy",
        written(tmp_path, "c.json", cellvit),
        written(
            tmp_path,
            "c.geojson",
            [
                {
                    "geometry": {"type": "MultiPoint", "coordinates": [[10, 20]]},
                    "properties": {"classification": {"name": "A"}},
                }
            ],
        ),
        written(tmp_path, "h.json", {"mag": 40, "nuc": {"7": {"centroid": [20, 40], "type": 1}}}),
        written(
            tmp_path,
            "q.geojson",
            {
                "features": [
                    {"geometry": outline, "properties": {"objectType": kind, "classification": "A"}}
                    for kind in ("cell", "annotation")
                ]
            },
        ),
        written(tmp_path, "q.txt", "Classification\tCentroid X µm\tCentroid Y µm\nA\t5\t10\n"),
        written(tmp_path, "t.csv", "X;Y;Class\n10,0;20,0;A\n"),
    ]
    for path in paths:
        cells = read_cells(path, Frame(mpp=0.5), classes={1: "A"})
        assert (cells.points.tolist(), cells.names) == ([[10, 20]], ["A"]), path.name
    with pytest.raises(StudyError, match="classes"):
        read_cells(tmp_path / "h.json", Frame(mpp=0.5))


def test_every_real_file_is_read_or_refused_for_having_no_area(data):
    refused = set()
    for path in (
        path for folder in ("asap", "qupath", "imagescope") for path in (data / "annotations" / folder).iterdir()
    ):
        try:
            assert all(shape.is_valid and shape.area > 0 for shape in read_annotations(path).shapes.values())
        except StudyError as error:
            assert "no outlined area" in str(error)
            refused.add(path.stem.removeprefix("qupath-"))
    assert refused == {"asap-dot", "asap-pointset", "point", "multipoint", "line", "polyline", "test_cell_detections"}
    hovernet = [
        len(read_cells(path, classes={0: "unlabelled", 1: "other", 2: "tumour"}).points)
        for path in sorted((data / "annotations/hovernet").iterdir())
    ]
    assert hovernet == [
        len(json.loads(path.read_text())["nuc"]) for path in sorted((data / "annotations/hovernet").iterdir())
    ]
    (cellvit,) = (data / "annotations/cellvit").iterdir()
    assert len(read_cells(cellvit).points) == sum(
        len(each["geometry"]["coordinates"]) for each in json.loads(cellvit.read_text())
    )


def test_a_projects_table_gives_each_slide_its_own_cells(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline_lib.tables.reading.ROWS_PER_PART", 2)
    rows = ["Image\tClassification\tCentroid X px\tCentroid Y px", "a.svs\tA\t1\t2", "a1.svs\tB\t3\t4"]
    path = written(tmp_path, "all.tsv", "\n".join([*rows, "b.scn - Series 1\tA\t5\t6"]))
    found = {name: read_cells(path, Frame(names=(name,))).points.tolist() for name in ("a", "b.scn", "c")}
    assert found == {"a": [[1, 2]], "b.scn": [[5, 6]], "c": []}
    with pytest.raises(StudyError, match="3 images"):
        read_cells(path)


def test_cellvit_counts_from_the_scanned_bounds(tmp_path):
    path = written(tmp_path, "c.json", {"type_map": {"1": "A"}, "cells": [{"centroid": [10, 20], "type": 1}]})
    frame = Frame(bounds_origin=(100, 200))
    assert read_cells(path, frame).points.tolist() == [[110, 220]]
    assert read_cells(path, frame, origin="slide").points.tolist() == [[10, 20]]


@given(st.integers(0, 2**16), st.sampled_from([600, 2**22]), st.booleans())
def test_centres_equal_shapelys_whatever_the_window(tmp_path_factory, seed, window, in_one_feature):
    random = np.random.default_rng(seed)
    shapes = [shapely.MultiPoint(random.integers(0, 50, (9, 2)) + 100 * step).convex_hull for step in range(30)]
    shapes = [shape.difference(shape.centroid.buffer(1, quad_segs=1)) for shape in shapes]
    properties = {"classification": {"name": "A"}, "measurements": {"H-score": float("nan")}}
    if in_one_feature:
        document = [{"geometry": shapely.MultiPolygon(shapes).__geo_interface__, "properties": properties}]
    else:
        cells = [
            {"geometry": shape.__geo_interface__, "properties": properties | {"objectType": "cell"}} for shape in shapes
        ]
        document = {"type": "FeatureCollection", "features": cells}
    path = written(tmp_path_factory.mktemp("cells"), "c.geojson", document)
    with mock.patch("pipeline_lib.geometry.large_json.WINDOW", window):
        assert np.allclose(read_cells(path).points, shapely.get_coordinates(shapely.centroid(shapes)))
        path.write_text(path.read_text()[:-700])
        with pytest.raises(StudyError, match="not valid JSON"):
            read_cells(path)


def test_histomics_outlines(tmp_path):
    square = [[x, y, 0] for x, y in SQUARE]
    elements = [
        {"type": "polyline", "closed": True, "points": square, "holes": [[[1, 1], [3, 1], [3, 3]]], "group": "a"},
        {"type": "rectangle", "center": [50, 50, 0], "width": 20, "height": 2, "rotation": np.pi / 2},
        {"type": "circle", "center": [0, 0, 0], "radius": 2, "label": {"value": "c"}},
        {"type": "polyline", "points": square, "group": "open"},
    ]
    path = written(tmp_path, "h.json", [{"annotation": {"name": "layer", "elements": elements}}])
    shapes = read_annotations(path, Frame(bounds_origin=(7, 7))).shapes
    assert {name: round(shape.area, 1) for name, shape in shapes.items()} == {"a": 98, "layer": 40, "c": 12.6}
    assert shapes["layer"].bounds == pytest.approx((49, 40, 51, 60))


def test_a_mask_in_the_red_channel(tmp_path):
    Image.fromarray(np.uint8([[[1, 0, 0], [3, 0, 0]]])).save(tmp_path / "m.png")
    mask = read_annotations(tmp_path / "m.png", Frame((20, 10)), classes={3: "gleason3"})
    assert mask.shares(grid(2, 1), ["gleason3"]).tolist() == [0, 1]
