"""Macenko's stain normalisation (ISBI 2009), fitted once per slide so that patches keep their differences."""

from dataclasses import dataclass

import cv2
import numpy as np

# The customary target: haematoxylin and eosin as rows, and their 99th-percentile concentrations.
REFERENCE_STAINS = np.array([[0.5626, 0.7201, 0.4062], [0.2159, 0.8012, 0.5581]])
REFERENCE_STRENGTHS = np.array([1.9705, 1.0308])
LIGHT, FAINTEST = 240, 0.15
DENSITY = -np.log((np.arange(256, dtype=np.float32) + 1) / LIGHT)


@dataclass(frozen=True)
class Macenko:
    matrix: np.ndarray
    """Maps the slide's optical densities to the reference's."""

    @classmethod
    def fit(cls, pixels: np.ndarray) -> "Macenko":
        density = DENSITY[pixels.reshape(-1, 3)]
        stained = density[(density > FAINTEST).all(axis=1)]
        if len(stained) < 100:
            raise ValueError("too few stained pixels")
        plane = np.linalg.eigh(np.cov(stained.T))[1][:, :0:-1]
        plane = plane * np.where(stained.mean(axis=0) @ plane < 0, -1, 1)
        along, across = (stained @ plane).T
        angles = np.percentile(np.arctan2(across, along), [1, 99])
        if np.ptp(angles) < 0.02:
            raise ValueError("it shows only one stain")
        stains = np.stack([np.cos(angles), np.sin(angles)], axis=1) @ plane.T
        unmix = np.linalg.pinv(stains[np.argsort(-stains[:, 0])])  # haematoxylin absorbs more red
        strengths = np.percentile(density @ unmix, 99, axis=0)
        return cls((unmix * (REFERENCE_STRENGTHS / strengths)) @ REFERENCE_STAINS)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        density = cv2.LUT(pixels.reshape(-1, pixels.shape[-2], 3), DENSITY)
        light = cv2.exp(cv2.transform(density, -self.matrix.T))
        return cv2.convertScaleAbs(light, alpha=LIGHT).reshape(pixels.shape)
