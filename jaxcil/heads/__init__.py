"""Features in, scores out. Nothing here knows about images."""

import numpy as np

from jaxcil import devices

CLASS_STEP = 128  # Tables with a row per class grow by this many at once, because each new shape compiles.


def pad_classes(table: np.ndarray, capacity: int) -> np.ndarray:
    """Append zero rows for future classes."""
    return devices.pad_rows(table, devices.round_up(max(len(table), capacity), CLASS_STEP))
