"""SlideLogic: from whole-slide images to the logical rules that MIL models follow."""

from pathlib import Path

__version__ = "0.2.0"


def root() -> Path:
    """The folder that holds workflow/, rules/ and the rest, in a checkout or in an installed wheel."""
    package = Path(__file__).resolve().parent
    return package / "_bundle" if (package / "_bundle").is_dir() else package.parent
