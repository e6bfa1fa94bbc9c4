import pytest

from jaxcil import methods


@pytest.fixture(scope="session")
def tiny_settings(small_pkt, clip):
    """Each built-in method's settings, at a size that runs in a moment."""
    vit = small_pkt["encoders"]
    sizes = small_pkt | {"rank": 4, "width": 200, "templates": "a {}.", "expert_blocks": 1, "prompt_blocks": 2}
    sizes |= {"incremental_batch_size": 8, "resize": "squash"}
    encoders = {"analytic": [vit, clip], "vila": [vit, clip], "zero-shot": clip}
    return {
        kind.name: {key: value for key, value in sizes.items() if key in kind.model_fields}
        | {"encoders": encoders.get(kind.name, vit)}
        for kind in methods.BUILT_IN
    }
