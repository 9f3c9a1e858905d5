"""What a slide's stored numbers mean as colours. Writers' tags are often wrong, so a sample of the pixels has a say."""

import io
from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image, ImageCms

from pipeline_lib.storage.files import digest
from pipeline_lib.study.errors import SlideError

NEUTRAL_CHROMA, USUAL_CHROMA = 128, 45
PALE_FROM, MOST_PALE = 185, 0.002
"""Read as Cb and Cr, two such values would be a magenta that no stain has."""
CHROMA_TO_LUMA_SPREAD = 0.7


def holds_ycbcr(sample: np.ndarray, *, declared: bool) -> bool:
    """`sample` is N × 3 as decoded. The declaration stands unless the pixels plainly contradict it."""
    if not len(sample):
        return declared
    if np.mean(sample[:, 1:].min(axis=1) >= PALE_FROM) > MOST_PALE:
        return False
    # In RGB, stains vary green at least as much as red. In YCbCr nearly all variation lies in the first channel.
    first, *others = sample.std(axis=0)
    near_neutral = np.abs(np.median(sample[:, 1:], axis=0) - NEUTRAL_CHROMA).max() < USUAL_CHROMA
    return declared or bool(near_neutral and max(others) < CHROMA_TO_LUMA_SPREAD * first + 2)


def from_ycbcr(pixels: np.ndarray) -> np.ndarray:
    return np.dstack([cv2.cvtColor(pixels[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB), pixels[..., 3:]])


def significant_bits(sample: np.ndarray, stated: int) -> int:
    """Glass is near the top of a camera's range, so the brightest pixel shows a range that the file does not state."""
    if sample.dtype == np.uint8:
        return 8
    used = int(sample.max(initial=0)).bit_length()
    return stated if used <= stated < 16 else max(8, used + used % 2)


def to_8_bits(pixels: np.ndarray, bits: int) -> np.ndarray:
    return pixels if pixels.dtype == np.uint8 else (pixels >> (bits - 8)).clip(max=255).astype(np.uint8)


def profile_name(profile: bytes | None) -> str:
    """Equal only for equal profiles."""
    if not profile:
        return "none"
    try:
        description = ImageCms.getProfileDescription(io.BytesIO(profile)).strip()
    except ImageCms.PyCMSError:
        description = "damaged"
    tables = profile[128:]  # its header holds the time at which it was written
    return f"{description} ({digest(tables.hex())[:6]})"


def to_srgb(profile: bytes) -> Callable[[np.ndarray], np.ndarray]:
    """A conversion of RGB arrays of any shape, which many threads may share."""
    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), "RGB", "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except ImageCms.PyCMSError as error:
        raise SlideError("unreadable", f"its colour profile cannot be applied ({error})") from None

    def convert(pixels: np.ndarray) -> np.ndarray:
        rows = Image.fromarray(pixels.reshape(-1, *pixels.shape[-2:]))
        return np.array(transform.apply(rows)).reshape(pixels.shape)

    return convert
