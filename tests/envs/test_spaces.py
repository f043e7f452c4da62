import jax.numpy as jnp
import numpy as np
import pytest

from jaxac.envs.spaces import into_bounds

HUGE = float(np.finfo(np.float32).max)


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (10, 30, [10, 10, 20, 30, 30]),
        (-np.inf, np.inf, [-5, -1, 0, 1, 5]),
        (-HUGE, HUGE, [-5, -1, 0, 1, 5]),
        (3, np.inf, [3, 3, 4, 5, 9]),
        (-np.inf, 3, [-3, 1, 2, 3, 3]),
        (2, 2, [2, 2, 2, 2, 2]),
    ],
)
def test_samples_cover_the_bounds_and_stay_inside(low, high, expected):
    actions = into_bounds(jnp.array([-5.0, -1, 0, 1, 5]), jnp.float32(low), jnp.float32(high))
    assert actions.tolist() == expected
