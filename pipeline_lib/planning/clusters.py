"""Keep clusters as they were fitted, once they have names.

k-means numbers its clusters anew on any other set of slides, and a name would then stand for other tissue.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from pipeline_lib.planning import keys, released
from pipeline_lib.planning.slides import SlidePlan
from pipeline_lib.steps.concepts import ClusterOrigin, SavedClusters
from pipeline_lib.storage.files import digest
from pipeline_lib.study.config import Config
from pipeline_lib.study.errors import StudyError
from pipeline_lib.study.settings.concepts import ClusterMap

KEPT_FOLDER = Path("config", "clusters")


@dataclass(frozen=True)
class EarlierFit:
    digest: str
    file: Path


class ClusterHistory:
    """The earlier fits of one map."""

    def __init__(self, name: str, settings: ClusterMap, slides: SlidePlan) -> None:
        self.name, self.settings, self.slides = name, settings, slides
        self.named = has_names(name, slides.config)
        self.shown = slides.results / "fits" / f"{name}.shown.json"
        self.origin = _origin(settings, slides)
        self.earlier = self._earlier_fit()

    def kept_file(self, fit: str) -> Path:
        return KEPT_FOLDER / f"{self.name}-{fit}.json"

    def _earlier_fit(self) -> EarlierFit | None:
        """Kept clusters stay also while they have no names, as those may come back."""
        kept = {file: _read_kept(file) for file in sorted(KEPT_FOLDER.glob("[!.]*.json"))}
        own = {file: saved for file, saved in kept.items() if saved.map == self.name}
        if self.named and (shown := SavedClusters.find(self.shown)):
            own[self.shown] = shown
        # The names of a map that was itself renamed stand for the clusters that it had.
        for file, saved in (own | kept if self.named else own).items():
            if saved.origin.conflict_with(self.origin) is None:
                return EarlierFit(saved.fit, file)
        if not self.named:
            return None
        if own:
            raise self._cannot_keep(str(list(own.values())[-1].origin.conflict_with(self.origin)))
        return self._released_fit()

    def _released_fit(self) -> EarlierFit | None:
        slides = self.slides
        fits = released.released_fits(slides.results, self.name)
        if not fits:
            return None
        internal = {sample.slide_id: slides.keys[sample.slide_id] for sample in slides.samples if not sample.cohort}
        wanted = released.released_fit_digest(self.settings, internal, slides.config.seed)
        matching = [fit for fit in fits if fit.parent.name.endswith(wanted)]
        if not matching and len(fits) == 1 and self._only_slides_changed(fits[0]):
            matching = fits
        if not matching:
            raise self._cannot_keep("the slides, the features or count were others")
        return EarlierFit(digest("released", matching[0].parent.name), matching[0])

    def _only_slides_changed(self, fit: Path) -> bool:
        from pipeline_lib.storage.arrays import Arrays  # NumPy is slow to import

        return self.slides.folder.path.exists() and len(Arrays(fit).metadata["names"]) == self.settings.count

    def _cannot_keep(self, difference: str) -> StudyError:
        return StudyError(
            f"config, concepts.{self.name}: its clusters were named when {difference}, and new ones would show other"
            " tissue under those names. Change it back. Or remove the names (rename, ignore and every other mention of"
            ' C1, C2, ...), run "snakemake concepts", and name the new clusters from their examples.'
        )


def has_names(name: str, config: Config) -> bool:
    """Whether the config says anything about a particular cluster of this map."""
    settings = config.concepts[name]
    mentions = [*config.explain.benign, *config.explain.queries]
    for other in config.concepts.values():
        if name in other.parents:
            mentions += [*other.rename, *other.ignore, *getattr(other, "target", []), *getattr(other, "keep", [])]
    mentioned = any(re.search(r"\bC\d+\b", text, re.IGNORECASE) for text in mentions)
    return bool(settings.rename or settings.ignore or mentioned)


def _origin(settings: ClusterMap, slides: SlidePlan) -> ClusterOrigin:
    if slides.imported:
        files = {sample.slide_id: slides.fingerprints.of(sample.files["features"]) for sample in slides.samples}
        return ClusterOrigin(count=settings.count, features="imported", imported_files=files)
    space = keys.feature_space(slides.features.recipe(), slides.config.tiles, slides.fingerprints)
    return ClusterOrigin(count=settings.count, features=space, imported_files={})


def _read_kept(file: Path) -> SavedClusters:
    saved = SavedClusters.find(file)
    if saved is None or saved.format_version > SavedClusters.model_fields["format_version"].default:
        raise StudyError(f"{file}: it is damaged, or from a newer SlideLogic. Restore it, or upgrade.")
    return saved
