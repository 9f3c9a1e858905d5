"""Colours that readers with any common colour blindness can tell apart."""

from collections.abc import Mapping, Sequence

# Okabe and Ito's, then three of Paul Tol's.
PALETTE = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#332288", "#882255", "#999933"]
OTHER = "#999999"
TISSUE = {"kept": "#009E73", "pen": "#E69F00", "blur": "#56B4E9", "excluded": "#332288"}
AGAINST, FOR = "#2166AC", "#B2182B"
EXPECTED = {"Normal": "#0072B2", "Non-Tumor": "#0072B2", "Mix": "#F0E442", "Border": "#F0E442", "Tumor": "#D55E00"}


def categorical(names: Sequence[str]) -> dict[str, str]:
    return {name: PALETTE[at] if at < len(PALETTE) else OTHER for at, name in enumerate(names)}


def concept_colours(maps: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """One colour per name throughout, and within a map no colour twice."""
    colours = {name: EXPECTED[name] for names in maps.values() for name in names if name in EXPECTED}
    for name in dict.fromkeys(name for names in maps.values() for name in names if name not in colours):
        beside = {colours.get(other) for names in maps.values() if name in names for other in names}
        colours[name] = min(PALETTE, key=lambda colour: (colour in beside, list(colours.values()).count(colour)))
    return colours


def rgb(colour: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(colour[1:]))
