import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats

from jaxac import losses


def test_clipping_removes_only_the_incentive_to_move_further():
    ratio = jnp.array([0.5, 1.1, 2.0, 0.5, 1.1, 2.0])
    advantage = jnp.array([1.0, 1, 1, -1, -1, -1])

    def loss(log_ratio):
        return losses.clipped_surrogate(log_ratio, advantage, 0.2)

    gradient = jax.grad(lambda x: loss(x).sum())(jnp.log(ratio))
    np.testing.assert_allclose(loss(jnp.log(ratio)), [-0.5, -1.1, -1.2, 0.8, 1.1, 2], rtol=1e-6)
    np.testing.assert_allclose(gradient, [-0.5, -1.1, 0, 0, 1.1, 2], rtol=1e-6)
    assert losses.is_clipped(jnp.log(ratio), 0.2).tolist() == [True, False, True] * 2


def test_approximate_kl_is_exact_on_average():
    old, new = np.array([0.2, 0.5, 0.3]), np.array([0.4, 0.4, 0.2])
    estimate = old @ losses.approximate_kl(jnp.log(new / old))
    np.testing.assert_allclose(estimate, scipy.stats.entropy(old, new), rtol=1e-5)
