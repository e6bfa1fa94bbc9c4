import jaxtyping
import numpy as np
import pytest

from jaxcil.heads import means


def test_a_call_against_the_shape_annotations_fails_here():
    with pytest.raises(jaxtyping.TypeCheckError, match="labels"):
        means.update(None, np.array([3]), np.zeros((3, 2)), np.zeros(1, int))
