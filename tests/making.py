"""Small inputs for tests."""

import signal
from functools import cache

import numpy as np
import tifffile

from pipeline_lib.demo.histology import paint_section
from pipeline_lib.features.store import Store, writing_store
from pipeline_lib.geometry.patches import Patches


@cache
def _section(mpp):
    return paint_section(["Connective", "Neoplastic", "Inflammatory"], mpp, np.random.default_rng(0)).pixels


def section(mpp=0.5):
    """Tissue on glass, 1,232 × 896 µm."""
    return _section(mpp).copy()


def tissue(height=672, width=896):
    """Tissue without glass."""
    return _section(0.5)[500 : 500 + height, 500 : 500 + width].copy()


def grid(across, down, side=10):
    return Patches(side * np.stack(np.divmod(np.arange(across * down), across)[::-1], axis=1), side)


def store(path, patches=None, features=None, **attributes):
    with writing_store(path) as writer:
        writer.append("features", np.zeros((len(patches), 2), np.float32) if features is None else features)
        if patches is not None:
            writer.append("coords", patches.coords)
        writer.attributes |= {"patch_size_level0": patches and patches.side, "slide_mpp": 1.0} | attributes
    return Store(path)


def damage_tiles(path, indices):
    """Overwrite these level-0 tiles, keeping the file's size."""
    with tifffile.TiffFile(path) as file:
        places = [(file.pages[0].dataoffsets[at], file.pages[0].databytecounts[at]) for at in indices]
    with path.open("r+b") as file:
        for offset, length in places:
            file.seek(offset)
            file.write(bytes(length))


def signal_raiser():
    """For a child process, which can import this module but not a test's."""
    return signal.raise_signal


def write_dicom_series(folder, pixels, series="2.25.1", suffix=".dcm"):
    """Two levels of 128 px tiles at 0.5 µm/px. Gives their paths, the finest first."""
    from pydicom import Dataset, FileMetaDataset, uid

    folder.mkdir(parents=True, exist_ok=True)
    for factor in (1, 2):
        level, image, measures, shared = pixels[::factor, ::factor], Dataset(), Dataset(), Dataset()
        tiles = level.reshape(len(level) // 128, 128, -1, 128, 3).swapaxes(1, 2).reshape(-1, 128, 128, 3)
        image.file_meta = FileMetaDataset()
        image.SOPClassUID, image.SeriesInstanceUID = uid.VLWholeSlideMicroscopyImageStorage, series
        image.SOPInstanceUID = f"{series}.{factor}"
        image.set_pixel_data(tiles, "RGB", 8, generate_instance_uid=False)
        image.ImageType, image.DimensionOrganizationType = ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"], "TILED_FULL"
        image.TotalPixelMatrixRows, image.TotalPixelMatrixColumns = level.shape[:2]
        measures.PixelSpacing, shared.PixelMeasuresSequence = [0.0005 * factor] * 2, [measures]
        image.SharedFunctionalGroupsSequence = [shared]
        image.save_as(folder / f"{series}.{factor}{suffix}", enforce_file_format=True)
    return [folder / f"{series}.{factor}{suffix}" for factor in (1, 2)]


def write_ome_zarr(path, pixels, version=2, planes=1):
    """Two levels at 0.5 µm/px. Version 2 is laid out as bioformats2raw does it."""
    import zarr

    root = zarr.create_group(path, zarr_format=version)
    image = root.create_group("0") if version == 2 else root
    axes = [{"name": "t"}, {"name": "c", "type": "channel"}, *({"name": name, "unit": "micrometer"} for name in "zyx")]
    levels = []
    for number, factor in enumerate((1, 2)):
        stack = pixels[::factor, ::factor].transpose(2, 0, 1)[None, :, None].repeat(planes, axis=2)
        image.create_array(str(number), data=stack, chunks=(1, 1, 1, 256, 256))
        scale = {"type": "scale", "scale": [1, 1, 1, factor / 2, factor / 2]}
        levels.append({"path": str(number), "coordinateTransformations": [scale]})
    described = {"multiscales": [{"axes": axes, "datasets": levels}]}
    image.attrs.update(described if version == 2 else {"ome": described})


def retag(path, **tags):
    with tifffile.TiffFile(path, mode="r+") as file:
        for page in file.pages:
            for name, value in tags.items():
                page.tags[name].overwrite(value)
