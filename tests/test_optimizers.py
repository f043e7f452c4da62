import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxac
from jaxac import optimizers
from tests.probes import assert_close, tiny


@pytest.mark.parametrize(
    ("given", "plain"),
    [*optimizers.NAMED.items(), (optax.lamb, optax.lamb), (optax.contrib.muon, optax.contrib.muon)],
)
def test_each_network_gets_plain_optax_at_its_own_rate(given, plain):
    random = np.random.default_rng(0)
    rates = {"actor": 0.1, "critic": 0.01}
    params, gradient = (
        {n: {"w": jnp.array(random.normal(size=(4, 3))), "b": jnp.ones(3)} for n in rates}
        for _ in range(2)
    )
    optimizer = optimizers.build(given, rates)
    updates, _ = optimizer.update(gradient, optimizer.init(params), params)
    for name, rate in rates.items():
        expected, _ = plain(rate).update(
            gradient[name], plain(rate).init(params[name]), params[name]
        )
        assert_close(updates[name], expected, 1e-6)


def test_an_optimiser_that_looks_at_shapes_trains():
    agent, key = tiny(optimizer=optax.contrib.muon), jax.random.key(0)
    _, metrics = jaxac.train(agent, key)
    assert metrics["approx_kl"].min() > 0


def test_an_injected_rate_follows_annealing():
    plain, injected = (
        jaxac.train(tiny(make=jaxac.a2c, optimizer=optimizer, learning_rate=0.3), jax.random.key(0))
        for optimizer in ("sgd", optax.inject_hyperparams(optax.sgd))
    )
    assert_close(injected[0].params, plain[0].params, 1e-6)


def test_annealing_is_linear_and_never_reaches_zero():
    updates = jnp.array([0, 500_000_000, 1_999_999_999, 2**31 - 1])
    state = jaxac.State(None, None, None, update=updates)
    factors = tiny(total_steps=32 * 2_000_000_000).share_left(state)
    np.testing.assert_allclose(factors, [1, 0.75, 5e-10, 5e-10], rtol=1e-6)
