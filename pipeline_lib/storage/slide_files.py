"""Which files are slides, and which files make up one slide."""

import configparser
import os
import struct
from functools import cache
from pathlib import Path
from typing import Any

from pipeline_lib.storage.files import read_record

TIFF_SUFFIXES = (
    ".ome.tiff",
    ".ome.tif",
    ".ome.btf",
    ".svs",
    ".tif",
    ".tiff",
    ".btf",
    ".tf2",
    ".tf8",
    ".qptiff",
    ".avs",
)
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp")
DICOM_SUFFIXES = (".dcm", ".dicom")
ZARR_SUFFIXES = (".ome.zarr", ".zarr")
SLIDE_SUFFIXES = (
    *TIFF_SUFFIXES,
    *(".ndpi", ".vms", ".vmu", ".mrxs", ".scn", ".bif", ".svslide", ".czi"),
    *DICOM_SUFFIXES,
    *ZARR_SUFFIXES,
    *PICTURE_SUFFIXES,
)
FEATURE_SUFFIXES = (".h5", ".hdf5", ".pt", ".pth", ".npy")

_BIO_FORMATS, _VENDOR = "Convert it to OME-Zarr with bioformats2raw", "Export it as SVS from the scanner's software"
UNREADABLE_FORMATS = {
    ".vsi": ("Olympus VSI", _BIO_FORMATS),
    ".ets": ("Olympus VSI", "Convert the .vsi file that it belongs to with bioformats2raw"),
    ".oib": ("Olympus OIB", _BIO_FORMATS),
    ".oir": ("Olympus OIR", _BIO_FORMATS),
    ".nd2": ("Nikon ND2", _BIO_FORMATS),
    ".lif": ("Leica LIF", _BIO_FORMATS),
    ".zvi": ("Zeiss ZVI", _BIO_FORMATS),
    ".lsm": ("Zeiss LSM", _BIO_FORMATS),
    ".ims": ("Imaris", _BIO_FORMATS),
    ".jp2": ("JPEG 2000", 'Convert it with "vips tiffsave --tile --pyramid"'),
    ".isyntax": ("Philips iSyntax", "Convert it to OME-Zarr with isyntax2raw"),
    ".i2syntax": ("Philips iSyntax", "Convert it to OME-Zarr with isyntax2raw"),
    ".kfb": ("KFBio", _VENDOR),
    ".sdpc": ("Shengqiang SDPC", _VENDOR),
    ".mds": ("Motic MDS", _VENDOR),
    ".mdsx": ("Motic MDSX", _VENDOR),
    ".tmap": ("UNIC TMAP", _VENDOR),
}
SERIES_TAG = 0x0020000E
ZARR_METADATA = ("zarr.json", ".zattrs", ".zgroup")


def why_unreadable(path: Path) -> str | None:
    if path.suffix.lower() not in UNREADABLE_FORMATS:
        return None
    name, remedy = UNREADABLE_FORMATS[path.suffix.lower()]
    return f"{name} files ({path.suffix.lower()}) cannot be read. {remedy}"


def has_parts(name: str) -> bool:
    """Decided by the name alone where that is possible, as it is asked of every row of the sheet."""
    lower = name.lower()
    if lower.endswith((".mrxs", ".vms", ".vmu", *DICOM_SUFFIXES, *ZARR_SUFFIXES)):
        return True
    return not lower.endswith(SLIDE_SUFFIXES + FEATURE_SUFFIXES + (".tsv", ".csv", "json", ".xml")) and is_dicom(
        Path(name)
    )


def parts_of(path: Path) -> list[Path]:
    """All files of the slide, this one included. Of an OME-Zarr, which can have a million, only its coarsest level."""
    if not has_parts(str(path)):
        return [path]
    match path.suffix.lower():
        case ".mrxs":
            return [path, *sorted(part for part in path.with_suffix("").glob("[!.]*") if part.is_file())]
        case ".vms" | ".vmu":
            return [path, *_named_in_vms(path)]
        case ".zarr":
            image, multiscale = ome_zarr_image(path)
            coarsest = [image / level["path"] for level in multiscale.get("datasets", [])[-1:]]
            files = [*(image / name for name in ZARR_METADATA), *(part for top in coarsest for part in top.rglob("*"))]
            return sorted(part for part in files if part.is_file())
    series = _series_in(path.parent.absolute(), path.parent.stat().st_mtime_ns)
    return [path.with_name(name) for name in series.get(path.name, [path.name])]


def ome_zarr_image(path: Path) -> tuple[Path, dict[str, Any]]:
    """The group that holds the pyramid, and its description. bioformats2raw puts the first image under `0`."""
    for image in (path, path / "0"):
        attributes = read_record(image / "zarr.json").get("attributes") or read_record(image / ".zattrs")
        if multiscales := attributes.get("ome", attributes).get("multiscales"):
            return image, multiscales[0]
    return path, {}


def _named_in_vms(path: Path) -> list[Path]:
    description = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        description.read(path, encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError):  # the slide is then refused when it is opened
        return []
    values = {value for section in description.values() for value in section.values()}
    return sorted(path.parent / name for name in values if os.path.isfile(path.parent / name))  # noqa: PTH113


def is_dicom(path: Path) -> bool:
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


@cache
def _series_in(folder: Path, modified_ns: int) -> dict[str, list[str]]:
    """For each DICOM file of a folder, the names of all files of its series. Any of them opens as the whole slide."""
    from pydicom import config
    from pydicom.errors import BytesLengthException, InvalidDicomError
    from pydicom.filereader import read_partial

    config.settings.reading_validation_mode = config.IGNORE  # scanners bend its rules, which is no concern here
    members: dict[str, list[str]] = {}
    for path in filter(is_dicom, sorted(folder.glob("[!.]*"))):
        try:
            with path.open("rb") as file:
                series = read_partial(file, stop_when=lambda tag, *_: tag > SERIES_TAG).get("SeriesInstanceUID")
        except (InvalidDicomError, BytesLengthException, EOFError, ValueError, NotImplementedError, struct.error):
            series = None
        members.setdefault(str(series or path.name), []).append(path.name)
    return {name: names for names in members.values() for name in names}
