import numpy as np
import pytest
from scipy.spatial.distance import mahalanobis

from pipeline_lib.metrics.shift import fit_reference, has_shifted, summarise


def cohort(count, seed, *, shift=0, patches=20):
    random = np.random.default_rng(seed)
    mixing = np.random.default_rng(0).normal(size=(40, 40)) * np.geomspace(0.3, 0.02, 40)[:, None]
    centres = random.normal(size=(count, 40)) @ mixing + shift
    return [summarise(random.normal(centre, 1, (patches, 40)), deviations=8) for centre in centres]


def fitted(count):
    return fit_reference(cohort(count, 1), list(map(str, range(count))))


def test_slides_of_the_same_kind_are_seldom_marked_and_shifted_ones_are():
    reference = fitted(200)
    marked = {patches: reference.distances(cohort(300, 2, patches=patches)) > 1 for patches in (3, 20, 200)}
    assert marked[20].mean() < 0.1
    assert not any(has_shifted(slides.sum(), 300) for slides in marked.values()), "other sizes are no shift"
    shifted = reference.distances(cohort(100, 2, shift=0.7)) > 1
    assert shifted.mean() > 0.9 and has_shifted(shifted[:10].sum(), 10)
    assert not has_shifted(1, 1) and not has_shifted(0, 50) and fitted(19) is None


def test_it_is_the_mahalanobis_distance_of_its_model():
    reference, (slide,) = fitted(100), cohort(1, 2)
    axes, (*along, beside) = reference.axes, reference.between + reference.within / 20
    covariance = axes.T @ np.diag(along) @ axes + beside * (np.eye(40) - axes.T @ axes)
    expected = mahalanobis(slide.mean * reference.scale, reference.mean * reference.scale, np.linalg.inv(covariance))
    assert reference.distances([slide]) * reference.limit == pytest.approx(expected)
