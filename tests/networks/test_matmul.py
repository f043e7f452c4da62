import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxac.networks.matmul import matmul
from tests.probes import assert_close


@pytest.mark.parametrize("shape", [(3, 5), (5, 5), (5, 2), (9, 2), (9, 9)])
@pytest.mark.parametrize("derivative", [jax.grad, jax.jacfwd, jax.hessian])
def test_derivatives_are_those_of_the_plain_product(shape, derivative):
    random = np.random.default_rng(0)
    inputs = jnp.array(random.normal(size=(4, shape[0]))), jnp.array(random.normal(size=shape))

    def through(product):
        return jax.jit(derivative(lambda pair: jnp.sin(product(*pair)).sum()))(inputs)

    assert_close(through(matmul), through(jnp.matmul), 1e-5)


def test_rows_may_be_divided_along_an_explicit_axis():
    x, weights = jnp.arange(48.0).reshape(16, 3), jnp.ones((3, 5))
    gradient = jax.jit(jax.grad(lambda weights, x: jnp.sin(matmul(x, weights)).sum()))
    expected = gradient(weights, x)
    with jax.set_mesh(jax.make_mesh((2,), ("rows",), devices=jax.devices("cpu"))):
        assert_close(gradient(weights, jax.device_put(x, jax.P("rows"))), expected, 1e-5)
