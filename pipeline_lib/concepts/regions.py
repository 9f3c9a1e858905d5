"""Tumour, border and non-tumour regions from another map."""

import numpy as np
from scipy.sparse import coo_array
from scipy.spatial import KDTree

from pipeline_lib.concepts.maps import NONE, NoConcepts, SlideConcepts, SlideInput
from pipeline_lib.geometry.patches import Patches
from pipeline_lib.study.errors import StudyError
from pipeline_lib.study.settings.concepts import RegionMap
from pipeline_lib.tables.values import among

REGIONS = ["Non-Tumor", "Border", "Tumor"]
MOST_ROUNDS = 100


def assign(settings: RegionMap, slide: SlideInput) -> SlideConcepts:
    parent, patches, mpp = slide.parents[settings.map], slide.patches, slide.store.attributes["slide_mpp"]
    if mpp is None:
        raise StudyError('A border in microns needs each slide\'s scale. Give the sheet an "mpp" column.')
    if (parent.codes == NONE).all():
        raise NoConcepts(f'it has none in the map "{settings.map}"')
    tumour = np.isin(parent.codes, [parent.names.index(name) for name in among(parent.names, settings.target)])
    if settings.smooth:
        tumour = smoothed(tumour, patches)
    # Patch sides are rounded to whole pixels, which must not cost a border its last row.
    distance, _ = KDTree(patches.coords[tumour]).query(
        patches.coords, distance_upper_bound=1.01 * settings.border_um / mpp + 1e-6
    )
    return SlideConcepts(tumour + np.isfinite(distance).astype(np.int16), REGIONS).recoded(settings.new_names(REGIONS))


def smoothed(tumour: np.ndarray, patches: Patches) -> np.ndarray:
    """The paper's vote among 3 × 3 patches: up to 3 clears, from 5 sets. Glass does not vote, so edges do not erode."""
    pairs = KDTree(patches.coords).query_pairs(1.25 * patches.side, p=np.inf, output_type="ndarray")
    links = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(patches),) * 2).tocsr()
    links = links + links.T
    voters = links.sum(axis=1) + 1
    for _ in range(MOST_ROUNDS):
        share = (links @ tumour + tumour) / voters
        before, tumour = tumour, (share > 0.5) | (tumour & (share > 0.4))
        if (before == tumour).all():
            break
    return tumour
