"""Bringing deep pictures to eight bits. Their files seldom say which value is white, so the values must."""

import re
import sys
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT

_FULL = 65535
_SENSOR_WHITES = (255, 1023, 4095, 16383)
_CUSTOMARY_RANGES = ((0, 1), (-1, 1), (0, 255))
_OUTLIERS = 0.001  # The share of pixels that may be dead or hot.
_GAPS, _HUGE = (-9999, -32768), 1e30  # Maps mark their gaps with these, or with the ends of float32.
_DEEP_COLOUR = re.compile(r"(RGB[AX]?|LA|[RGBA]);16([BLN])")
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def grey(image: Image.Image) -> Image.Image:
    """Scale one channel of integers or floats to eight bits. Pillow would clip it to 255."""
    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    bits, signed = tags.get(BITSPERSAMPLE), tags.get(SAMPLEFORMAT) == (2,)
    if image.mode == "I" and bits == (32,) and not signed:
        values = values.view(np.uint32)
    if bits == (12,):
        levels = _levels(values, 0, 4095)
    elif image.mode == "F" or values.min() < 0 or values.max() > _FULL:
        levels = _levels(values, *_range(values))
    else:
        levels = _levels(values, 0, min(_white(values, image), _FULL // 2 if signed and bits == (16,) else _FULL))
    if tags.get(PHOTOMETRIC_INTERPRETATION) == 0:  # Zero is white.
        levels = 255 - levels
    return _keyed(levels[..., None], values[..., None], image)


def is_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Say whether Pillow is about to drop the low byte of each value. It shows only until the image is loaded."""
    return bool(image.tile and _DEEP_COLOUR.fullmatch(_raw_mode(image.tile[0])))


def colour(image: ImageFile.ImageFile, reopen: Callable[[], ImageFile.ImageFile]) -> Image.Image:
    """Scale 16-bit colour to eight bits. A picture that looks dark is decoded a second time, for its low bytes."""
    high = np.asarray(image)
    if high[..., :3].max() > _SENSOR_WHITES[-1] >> 8:
        return image
    values = high.astype(np.uint16) << 8 | _low_bytes(reopen())
    if (white := _white(values[..., :3], image)) == _FULL:
        return image
    levels = _levels(values, 0, white)
    if image.mode == "RGBA" and values[..., 3].max() > white:  # Alpha may fill the file's depth or the sensor's.
        levels[..., 3] = high[..., 3]
    return _keyed(levels, values, image)


def _low_bytes(image: ImageFile.ImageFile) -> np.ndarray:
    """Told the opposite byte order, Pillow keeps the other byte."""
    grey_alpha = _raw_mode(image.tile[0]) == "LA;16B"  # It knows that in one order only, but it is four plain bytes.
    for at, tile in enumerate(image.tile):
        mode = "RGBA" if grey_alpha else _raw_mode(tile)[:-1] + _OTHER_ORDER[_raw_mode(tile)[-1]]
        image.tile[at] = tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)
    return np.asarray(image)[..., [1, 1, 1, 3]] if grey_alpha else np.asarray(image)


def _raw_mode(tile: ImageFile._Tile) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) else tile.args)


def _white(values: np.ndarray, image: Image.Image) -> int:
    """That of the smallest usual depth that holds the values, unless the picture shows that it is merely dark."""
    measured = values[values < _FULL]
    if measured.size < (1 - _OUTLIERS) * values.size:
        return _FULL
    white = next((white for white in _SENSOR_WHITES if measured.max() <= white), _FULL)
    if white == _FULL or image.info.get("icc_profile") or "srgb" in image.info:
        return _FULL
    from_eight_bits = not ((values % 257).any() and (values % 256).any())
    return _FULL if from_eight_bits else white


def _range(values: np.ndarray) -> tuple[float, float]:
    """Black and white: a customary pair that the values nearly fit and are not lost in, or else their own ends."""
    known = values[(np.abs(values) < _HUGE) & ~np.isin(values, _GAPS)].astype(float)
    if not known.size:
        return 0, 1
    lowest, low, high, highest = np.quantile(known, [0, _OUTLIERS, 1 - _OUTLIERS, 1], method="nearest").tolist()
    for least, most in ((lowest, highest), (low, high)):
        for black, white in _CUSTOMARY_RANGES:
            if black - white / 10 <= least and most <= white * 1.1 and max(most, -least) >= white / 8:
                return black, white
    if low < high:
        return low, high
    return (lowest, highest) if lowest < highest else (0, 1)


def _levels(values: np.ndarray, black: float, white: float) -> np.ndarray:
    inside = np.nan_to_num(values.astype(np.float32), nan=black).clip(black, white)
    return ((inside - black) * np.float32(255 / (white - black))).round().clip(0, 255).astype(np.uint8)


def _keyed(levels: np.ndarray, values: np.ndarray, image: Image.Image) -> Image.Image:
    """The picture of `levels`, transparent where `values` are those that the file names for that."""
    if (key := image.info.get("transparency")) is not None:
        levels = np.dstack([levels, (values != key).any(axis=2) * np.uint8(255)])
    return Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
