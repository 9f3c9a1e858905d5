"""One look for all figures, each saved for publication and returned for the page."""

import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from pipeline_lib.storage.files import file_name
from pipeline_lib.study.settings.endpoints import qualified

STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a class may be called $1
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "legend.frameon": False,
    "lines.linewidth": 1.6,
}
GUIDE: dict[str, Any] = {"color": "#999999", "linewidth": 0.8, "linestyle": "--", "zorder": 0}


def new_figure(width: float = 3.4, height: float = 3.0, **grid: Any) -> tuple[Figure, Any]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(**grid)


def short(text: str, most: int = 48) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def legend_below(figure: Figure, handles: Sequence[Any], labels: Sequence[str], columns: int = 1) -> None:
    figure.legend(handles, [short(label) for label in labels], loc="outside lower center", ncols=columns)


class Gallery:
    """Saves figures into a folder."""

    def __init__(self, folder: Path, *, synthetic: bool = False) -> None:
        self.folder, self.synthetic = folder, synthetic
        folder.mkdir()

    def of_endpoint(self, endpoint: str) -> Callable[..., Markup]:
        return lambda figure, first, *rest: self.add(figure, qualified(endpoint, first), *rest)

    def add(self, figure: Figure, *name: str | None) -> Markup:
        stem, text = ".".join(part for part in name if part), io.StringIO()
        if self.synthetic:
            figure.text(0, 0, "synthetic", ha="left", va="bottom", size=6, color="#777777")
        with matplotlib.rc_context({"svg.hashsalt": stem}):
            figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None, "Format": None, "Type": None})
        (self.folder / f"{file_name(stem)}.svg").write_text(text.getvalue(), encoding="utf-8")
        # In one page, the groups' ids would collide. Points stay out of the tab order, as the table links them all.
        body = re.sub(r'<g id="[^"]*"', "<g", text.getvalue().partition("<svg")[2])
        body = re.sub(r'(<a xlink:href="#slide=[^"]*")[^>]*>', r'\1 tabindex="-1">', body)
        return Markup(f'<svg role="img" aria-label="{escape(stem.replace(".", ", ").replace("_", " "))}"{body}')
