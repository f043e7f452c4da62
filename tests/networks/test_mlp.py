import re

import jax
import jax.numpy as jnp
import numpy as np

from jaxac.networks import MLP


def test_kernels_start_orthogonal_and_unrelated():
    params = MLP((6, 6, 6), "tanh", 2).init(jax.random.key(0), jnp.ones(3))
    first, second, third, last = (layer["kernel"] for layer in params["params"]["layers"])
    np.testing.assert_allclose(first @ first.T, 2 * np.eye(3), atol=1e-5)
    np.testing.assert_allclose(second @ second.T, 2 * np.eye(6), atol=1e-5)
    np.testing.assert_allclose(last.T @ last, 1e-4 * np.eye(2), atol=1e-8)
    assert np.abs(second - third).max() > 0.1


def test_many_seeds_never_batch_a_qr_on_a_cpu():
    """Overlapping batched ones wait for each other's threads for ever."""
    init = jax.jit(jax.vmap(lambda key: MLP((6,), "tanh", 2).init(key, jnp.ones(3))))
    traced = init.trace(jax.random.split(jax.random.key(0), 5))
    calls = re.findall(r".*@lapack.*", traced.lower(lowering_platforms=("cpu",)).as_text())
    assert calls
    assert not [call for call in calls if "<5x" in call]
