"""A patch classifier on the stored features, learnt from the annotated slides."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from pipeline_lib.concepts import annotations
from pipeline_lib.concepts.linear import FIT_VALUES, on_raw_features, standardised
from pipeline_lib.concepts.maps import NONE, Fit, NoConcepts, SlideInput
from pipeline_lib.study.errors import StudyError, listing, refuse, suggestion
from pipeline_lib.study.settings.concepts import ClassifierMap
from pipeline_lib.tables.values import among, common_spellings

STRENGTH, FOLDS = 0.01, 5


def fit(settings: ClassifierMap, slides: Sequence[SlideInput], seed: int) -> Fit:
    features, labels, patients = _examples(settings, slides, np.random.default_rng(seed))
    names = np.unique(labels).tolist()
    if len(names) < 2:
        raise StudyError(
            f"config, concepts: a classifier needs two classes, and the annotations give {listing(names) or 'none'}."
            " Set background."
        )
    return Fit(_train(features, labels), names, _held_out_scores(features, labels, patients))


def _examples(
    settings: ClassifierMap, slides: Sequence[SlideInput], random: np.random.Generator
) -> tuple[np.ndarray, ...]:
    each = max(1, FIT_VALUES // slides[0].store.attributes["width"] // len(slides))
    features, labels, patients, groups = [slides[0].store.array()[:0]], [], [], set[str]()
    for slide in slides:
        with suppress(NoConcepts):
            given = annotations.largest_group(
                annotations.read(settings, slide), slide.patches, settings.model_copy(update={"rename": {}})
            )
            groups.update(given.source_names)
            for code in np.unique(given.codes[given.codes != NONE]):  # by class, so that small lesions stay in
                rows = np.sort(
                    random.permutation(np.flatnonzero(given.codes == code))[: max(1, each // len(given.names))]
                )
                features.append(slide.store.array()[rows])
                labels += [given.names[code]] * len(rows)
                patients += [slide.patient_id or slide.slide_id] * len(rows)
    refuse(
        f'config, concepts: no annotation has the group "{name}" of a classifier\'s {key}. {suggestion(name, groups)}'
        for key, names in (("ignore", settings.ignore), ("exclude", settings.exclude))
        for name in names
        if not among(groups, [name])
    )
    spelling = common_spellings(labels)
    return (
        np.concatenate(features, dtype=np.float32),
        np.array([spelling[name] for name in labels]),
        np.array(patients),
    )


def _train(features: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    from sklearn.linear_model import LogisticRegression

    scaled, mean, spread = standardised(features)
    model = LogisticRegression(C=STRENGTH, max_iter=500).fit(scaled, labels)
    weights, bias = model.coef_.T, model.intercept_
    if len(model.classes_) == 2:
        weights, bias = np.hstack([0 * weights, weights]), np.r_[0, bias]
    return on_raw_features(weights, bias, mean, spread)


def _held_out_scores(features: np.ndarray, labels: np.ndarray, patients: np.ndarray) -> dict[str, float]:
    """Each patient's patches are predicted by a classifier that saw none of them."""
    from sklearn.model_selection import GroupKFold

    count = min(FOLDS, len(set(patients)))
    if count < 2:
        return {}
    predicted = np.empty_like(labels)
    for train, test in GroupKFold(count).split(features, groups=patients):
        names = np.unique(labels[train])
        model = _train(features[train], labels[train]) if len(names) > 1 else None
        predicted[test] = names[(features[test] @ model["weights"] + model["bias"]).argmax(axis=1) if model else 0]
    recalls = {f"recall of {name}": float(np.mean(predicted[labels == name] == name)) for name in np.unique(labels)}
    return {"accuracy": float(np.mean(predicted == labels)), **recalls, "patches": len(labels)}
