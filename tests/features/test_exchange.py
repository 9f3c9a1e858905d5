import h5py
import numpy as np
import pytest
import torch

import making
from making import grid, store
from pipeline_lib.features.exporting import export_h5
from pipeline_lib.features.importing import import_features
from pipeline_lib.features.renewing import renew_store
from pipeline_lib.features.store import Store
from pipeline_lib.study.errors import SlideError, StudyError

FEATURES = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
PATCHES = making.grid(3, 2, 448)


@pytest.mark.parametrize(
    ("layout", "name", "unit"), [("clam", "features", 1), ("trident", "features", 1), ("stamp", "feats", 0.25)]
)
def test_exports_have_each_tools_layout_and_come_back(tmp_path, layout, name, unit):
    export_h5(
        making.store(tmp_path / "a.zarr", PATCHES, FEATURES, backbone="b", slide_mpp=0.25, patch_size=224),
        tmp_path / "a.h5",
        layout,
        name="a",
    )
    with h5py.File(tmp_path / "a.h5") as file:
        assert np.array_equal(file[name], FEATURES) and np.array_equal(file["coords"], PATCHES.coords * unit)
        assert "stamp_version" not in file.attrs
    back = import_features(tmp_path / "a.h5", tmp_path / "b.zarr", slide_mpp=0.25)
    assert (
        np.array_equal(back.array(), FEATURES)
        and np.array_equal(back.coords, PATCHES.coords)
        and back.patches.side == 448
    )


def test_stamp_without_a_scale_is_not_placed_on_the_slide(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["feats"], file["coords"] = FEATURES, making.grid(3, 2, 224).coords
    assert import_features(tmp_path / "a.h5", tmp_path / "a.zarr", slide_mpp=0.5).coords[1].tolist() == [512, 0]
    with pytest.raises(StudyError, match="mpp"):
        import_features(tmp_path / "a.h5", tmp_path / "a.zarr").placed_patches()


def test_a_bare_tensor_with_real_clam_coordinates(tmp_path, data):
    (coords,) = (data / "exchange/clam_coords").iterdir()
    torch.save(torch.ones(1481, 3, dtype=torch.bfloat16), tmp_path / "a.pt")
    assert import_features(tmp_path / "a.pt", tmp_path / "a.zarr").patches is None
    patches = import_features(tmp_path / "a.pt", tmp_path / "a.zarr", coords=coords).patches
    assert (patches.side, patches.coords[0].tolist()) == (512, [23480, 34386])


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return (open, (str(self.path), "w"))


@pytest.mark.parametrize(
    ("name", "write", "status"),
    [
        ("a.pt", lambda path: torch.save(Trap(path.with_name("sprung")), path), "unreadable"),
        ("a.npy", lambda path: np.save(path, np.array([Trap(path.with_name("sprung"))])), "unreadable"),
        ("a.npy", lambda path: np.save(path, FEATURES * np.nan), "not finite"),
        ("a.npy", lambda path: np.save(path, np.empty(0)), "no tissue"),
        ("a.h5", lambda path: path.write_text("no"), "unreadable"),
        ("a.pt", lambda path: path.write_text(""), "unreadable"),
    ],
)
def test_bad_bags_fail_by_themselves_and_run_no_code(tmp_path, name, write, status):
    write(tmp_path / name)
    with pytest.raises(SlideError) as caught:
        import_features(tmp_path / name, tmp_path / "a.zarr")
    assert caught.value.status == status
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_newer_and_truncated_stores_are_refused(tmp_path):
    with pytest.raises(StudyError, match="newer"):
        len(making.store(tmp_path / "new.zarr", PATCHES, format_version=2))
    making.store(tmp_path / "cut.zarr", PATCHES)
    (tmp_path / "cut.zarr/features/c.0.0").write_bytes(b"1234")
    with pytest.raises(StudyError, match="incomplete"):
        Store(tmp_path / "cut.zarr").array()


def test_coordinates_as_a_list_from_wsinfer_and_beside_one_vector(tmp_path):
    corners = [[0, 0], [512, 0]]
    torch.save({"features": torch.ones(2, 8), "coords": corners}, tmp_path / "a.pt")
    assert import_features(tmp_path / "a.pt", tmp_path / "a.zarr").coords.tolist() == corners
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file["coords"], file["features"] = corners, np.arange(8.0)
        file["coords"].attrs.update(patch_size=512, patch_level=0)
    assert import_features(tmp_path / "a.pt", tmp_path / "b.zarr", coords=tmp_path / "b.h5").patches.side == 512
    whole_slide = import_features(tmp_path / "b.h5", tmp_path / "c.zarr")
    assert (whole_slide.array().tolist(), whole_slide.coords) == ([list(range(8))], None)


def test_a_renewed_store_keeps_its_rows_and_embeds_only_the_new(tmp_path):
    def embed(patches, path):
        asked.append(patches.coords.tolist())
        return store(path, patches, -patches.coords.astype(np.float32))

    asked, old = [], store(tmp_path / "s.zarr", grid(3, 1), grid(3, 1).coords.astype(np.float32))
    renew_store(old, grid(2, 2), embed, {})
    renewed = Store(tmp_path / "s.zarr")
    assert asked == [[[0, 10], [10, 10]]] and np.array_equal(renewed.coords, grid(2, 2).coords)
    assert renewed.array().tolist() == [[0, 0], [10, 0], [0, -10], [-10, -10]]
