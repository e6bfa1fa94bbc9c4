"""From examples to batches of pixels, for encoding and for training."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from PIL import Image

from jaxcil import devices
from jaxcil.data import Example
from jaxcil.data.batches import ahead
from jaxcil.encoders import enlarging
from jaxcil.encoders.views import Cut, Pixels

_FEW = 16  # So few images are not worth a compilation.
_KEPT = 32_768  # Small pictures, which the next epoch or encoder need not decode again.

_decoded: collections.OrderedDict[bytes, Image.Image] = collections.OrderedDict()


class Job(NamedTuple):
    example: Example
    view: Callable[[Image.Image], Cut | Pixels]


def batches(plans: Iterable[Sequence[Job | None]], side: int = 0) -> Iterator[np.ndarray | enlarging.Small]:
    """Prepare a batch for each plan. None stands for another host's row: a blank one, `side` pixels square.

    Threads cannot enlarge small pictures as fast as an accelerator takes them, so those go to it as they are.
    """
    plans = iter(plans)
    first = list(itertools.islice(plans, 1))
    plans = itertools.chain(first, plans)
    if first and len(first[0]) >= _FEW and enlarges():
        for plan in plans:
            cuts = list(itertools.takewhile(bool, map(_small_cut, plan)))
            if len(cuts) < len(plan):
                plans = itertools.chain([plan], plans)
                break
            yield enlarging.stack(cuts)  # type: ignore[arg-type]
    plans, early = itertools.tee(plans)
    jobs = filter(None, itertools.chain.from_iterable(early))
    drawn = ahead(_pixels, jobs, distance=4 * sum(map(len, first)))
    for plan in plans:
        rows = [job and next(drawn) for job in plan]
        blank = np.zeros(next((row.shape for row in rows if row is not None), (side, side, 3)), np.uint8)
        yield np.stack([blank if row is None else row for row in rows])


def enlarges() -> bool:
    """Say whether the device enlarges. Hosts would have to agree batch by batch, and a CPU is faster with Pillow."""
    return not devices.on_cpu() and jax.process_count() == 1


def _small_cut(job: Job | None) -> Cut | Pixels | None:
    assert job
    picture = _decoded.get(job.example.digest) or job.example.load()
    if not enlarging.fits(cut := job.view(picture)):
        return None
    _decoded[job.example.digest] = picture
    if len(_decoded) > _KEPT:
        _decoded.popitem(last=False)
    return cut


def _pixels(job: Job) -> Pixels:
    view = job.view(job.example.load())
    return view.pixels() if isinstance(view, Cut) else view
