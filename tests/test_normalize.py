import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxac.normalize import Moments


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_merged_batches_give_the_moments_of_all_samples(scale):
    random = np.random.default_rng(0)
    batches = scale * (random.normal(size=(5, 4, 3, 2)) + np.arange(5)[:, None, None, None] + 50)
    moments = Moments.unit((2,))
    for before, batch in enumerate(batches):
        moments = moments.merge(Moments.of(jnp.array(batch)), jnp.int32(before))
    np.testing.assert_allclose(moments.mean, batches.mean((0, 1, 2)), rtol=1e-5)
    np.testing.assert_allclose(moments.variance, batches.var((0, 1, 2)), rtol=1e-4)
    np.testing.assert_allclose(moments.standardize(batches).std((0, 1, 2)), 1, rtol=1e-2)


def test_statistics_still_follow_the_data_after_two_billion_batches():
    batch = Moments(jnp.float32(5), jnp.float32(4))
    moments = jax.lax.fori_loop(
        2_000_000_000, 2_001_000_000, lambda i, old: old.merge(batch, i), Moments.unit()
    )
    np.testing.assert_allclose(moments, batch, rtol=1e-2)


def test_a_constant_becomes_neither_noise_nor_a_zero_scale():
    samples = jnp.full((100, 7), 0.1)
    moments = Moments.of(samples)
    assert jnp.abs(moments.standardize(samples)).max() < 0.1
    np.testing.assert_allclose(moments.root_mean_square, 0.1, rtol=1e-5)
