"""Run a cell detector that is another program."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from pipeline_lib.geometry.cells import Cells, read_cells
from pipeline_lib.geometry.documents import Frame
from pipeline_lib.study.errors import StudyError
from pipeline_lib.study.settings.concepts import CellMap

# The options of the cellvit package, version 1.0.9.
CELLVIT = [
    *("cellvit-inference", "--model", "SAM", "--nuclei_taxonomy", "pannuke", "--outdir", "{out}"),
    *("--cpu_count", "{cpus}", "--ray_worker", "{workers}"),
    *("process_wsi", "--wsi_path", "{slide}", "--wsi_mpp", "{mpp}", "--wsi_magnification", "{magnification}"),
]
CELLVIT_DOWNLOAD = "cellvit-download-models"
# It keeps two CPUs for itself, and left alone it starts a worker for each six of the rest, which can be none.
CELLVIT_OWN_CPUS, CPUS_PER_WORKER, MOST_WORKERS = 2, 6, 9


def download_cellvit_weights() -> None:
    """If CellViT is not installed, the attempt to run it will say so."""
    if shutil.which(CELLVIT_DOWNLOAD) and subprocess.run([CELLVIT_DOWNLOAD], stdin=subprocess.DEVNULL).returncode:
        raise StudyError(
            f'config, concepts: "{CELLVIT_DOWNLOAD}" failed. Run it where there is a network, and set CELLVIT_CACHE to'
            " the folder that it filled."
        )


def run_detector(settings: CellMap, slide: Path, frame: Frame, *, threads: int = 1) -> Cells:
    """No shell is involved, so a slide's name stays one argument whatever it holds."""
    template = CELLVIT if settings.command == "cellvit" else list(settings.command or [])
    with tempfile.TemporaryDirectory() as out:
        values = {"slide": slide.absolute(), "out": out, "mpp": frame.mpp, "threads": threads}
        values["magnification"] = round(frame.magnification or 0)
        if settings.command == "cellvit":
            spare = max(1, threads - CELLVIT_OWN_CPUS)
            values |= {"cpus": CELLVIT_OWN_CPUS + spare, "workers": min(max(1, spare // CPUS_PER_WORKER), MOST_WORKERS)}
        arguments = [re.sub(r"\{(\w+)\}", lambda found: str(values.get(found[1], found[0])), part) for part in template]
        try:
            subprocess.run(arguments, check=True, stdin=subprocess.DEVNULL)
        except FileNotFoundError:
            raise StudyError(
                f'config, concepts: "{arguments[0]}" is not installed. Install it, or use --sdm conda.'
            ) from None
        except subprocess.CalledProcessError as error:
            raise StudyError(
                f'{slide}: "{arguments[0]}" ended with status {error.returncode}. See its output.'
            ) from None
        results = sorted(Path(out).glob(settings.output))
        if not results and settings.command == "cellvit":  # it writes nothing for a slide without cells
            return Cells.of([], [])
        if len(results) != 1:
            raise StudyError(
                f'{slide}: the command wrote {len(results)} files like "{settings.output}". Set the map\'s output.'
            )
        return read_cells(results[0], frame, origin=settings.origin, classes=settings.classes, scale=settings.scale)
