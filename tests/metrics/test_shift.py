import numpy as np
import pytest
from scipy.spatial.distance import mahalanobis

from pipeline_lib.metrics.shift import fit_reference, has_shifted


def cohort(count, seed):
    mixing = np.random.default_rng(0).normal(size=(40, 40)) * np.geomspace(1, 0.05, 40)[:, None]
    return np.random.default_rng(seed).normal(size=(count, 40)) @ mixing


def test_slides_of_the_same_kind_are_seldom_marked_and_shifted_ones_are():
    reference = fit_reference(cohort(200, 1), np.arange(200))
    usual, shifted = (reference.distances(cohort(1000, 2) + shift) > 1 for shift in (0, 1))
    assert usual.mean() < 0.05 and not has_shifted(usual.sum(), 1000)
    assert shifted.mean() > 0.9 and has_shifted(shifted[:10].sum(), 10)
    assert not has_shifted(1, 1) and not has_shifted(0, 50) and fit_reference(cohort(19, 1), np.arange(19)) is None


def test_it_is_the_mahalanobis_distance_of_its_model():
    reference, (slide,) = fit_reference(cohort(100, 1), np.arange(100)), cohort(1, 2)
    axes, (*along, beside) = reference.axes, reference.variances
    covariance = axes.T @ np.diag(along) @ axes + beside * (np.eye(40) - axes.T @ axes)
    expected = mahalanobis(slide * reference.scale, reference.mean * reference.scale, np.linalg.inv(covariance))
    assert reference.distances(slide[None]) * reference.limit == pytest.approx(expected)
