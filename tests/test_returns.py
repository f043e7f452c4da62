import jax.numpy as jnp
import numpy as np
import pytest

from jaxac import returns


def test_td_error_drops_the_next_value_only_at_a_termination():
    errors = returns.td_error(
        jnp.ones(2), jnp.full(2, 3.0), jnp.full(2, 10.0), jnp.array([False, True]), 0.9
    )
    np.testing.assert_allclose(errors, [7, -2], rtol=1e-6)


def test_returns_stop_at_an_episodes_end():
    sums = returns.discounted_sum(jnp.array([0.0, 1, 5]), jnp.array([False, True, False]), 0.9)
    np.testing.assert_allclose(sums, [0.9, 1, 5])


@pytest.mark.parametrize("seed", range(3))
def test_discounted_sums_match_their_definitions(seed):
    random = np.random.default_rng(seed)
    terms, done = random.normal(size=20).astype(np.float32), random.random(20) < 0.2
    episode = np.cumsum(done) - done
    gap = np.arange(20)[None] - np.arange(20)[:, None]
    weights = (episode[None] == episode[:, None]) * (gap >= 0) * 0.8 ** np.abs(gap)

    np.testing.assert_allclose(returns.discounted_sum(terms, done, 0.8), weights @ terms, atol=1e-5)
    middle, first = returns.discounted_history(jnp.float32(0), terms[:9], done[:9], 0.8)
    _, second = returns.discounted_history(middle, terms[9:], done[9:], 0.8)
    np.testing.assert_allclose(np.concatenate([first, second]), weights.T @ terms, atol=1e-5)


def test_shapes_that_would_broadcast_are_refused():
    column, row = jnp.ones((3, 1)), jnp.ones(3)
    with pytest.raises(AssertionError):
        returns.td_error(column, row, row, row > 0, 0.9)
