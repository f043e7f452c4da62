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


def test_the_first_weights_need_no_lapack():
    """Its threads spin on after a call, and batched calls that overlap can deadlock."""
    init = jax.jit(lambda key: MLP((6,), "tanh", 2).init(key, jnp.ones(3)))
    assert "lapack" not in init.lower(jax.random.key(0)).as_text()
