"""The conditions that the accuracy tests use do reach every arithmetic plan."""

import numpy as np
import pytest

from fastmix._gaussian.covariance import covariance_type
from fastmix._gaussian.parameters import from_covariances
from fastmix._gaussian.plan import choose_plan
from tests.support import CONDITIONS, draw

# Direct or expanded arithmetic and its bits, for full, tied, diag and spherical covariances.
PLANS = {
    (np.float64, "overlapping"): "direct64 expanded64 expanded64 expanded64",
    (np.float64, "offset"): "direct64 expanded64 expanded64 expanded64",
    (np.float64, "distant"): "direct64 direct64 direct64 direct64",
    (np.float32, "overlapping"): "direct32 expanded32 expanded32 expanded32",
    (np.float32, "offset"): "direct32 expanded32 expanded32 expanded32",
    (np.float32, "apart"): "direct32 expanded64 direct32 direct32",
    (np.float32, "distant"): "direct64 direct64 direct64 direct64",
    (np.float32, "huge"): "direct64 expanded64 direct64 direct64",
    (np.float32, "tiny"): "direct64 expanded64 direct64 direct64",
}


@pytest.mark.parametrize(("dtype", "condition"), PLANS)
def test_the_plan_for_each_condition(dtype, condition):
    chosen = []
    for kind in ("full", "tied", "diag", "spherical"):
        _, _, means, covariances = draw(kind, **CONDITIONS[condition])
        gaussians = from_covariances(covariance_type(kind), means, covariances, "covariances", 1)
        origin, is_expanded, _ = choose_plan(gaussians, np.dtype(dtype))
        chosen.append(f"{'expanded' if is_expanded else 'direct'}{8 * origin.itemsize}")
    assert chosen == PLANS[dtype, condition].split()
