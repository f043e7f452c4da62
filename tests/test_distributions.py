import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats

from jaxac.distributions import Categorical, Gaussian

KEY = jax.random.key(0)


def test_categorical_matches_scipy():
    probabilities = np.array([0.1, 0.6, 0.3])
    policy = Categorical(jnp.log(probabilities) + 7)
    np.testing.assert_allclose(jnp.exp(policy.log_prob(jnp.arange(3))), probabilities, rtol=1e-5)
    np.testing.assert_allclose(policy.entropy(), scipy.stats.entropy(probabilities), rtol=1e-5)
    samples = Categorical(policy.logits[None]).sample(policy.noise(KEY, (20_000, 3)))
    assert scipy.stats.chisquare(np.bincount(samples), 20_000 * probabilities).pvalue > 1e-3


def test_a_near_certain_categorical_has_finite_gradients():
    def objective(logits):
        return Categorical(logits).entropy() + Categorical(logits).log_prob(jnp.int32(1))

    assert jnp.isfinite(jax.grad(objective)(jnp.array([1e4, -1e4]))).all()


def test_gaussian_matches_scipy():
    mean, std, point = np.array([1.0, -2]), np.array([0.5, 3]), np.array([0.3, 4])
    policy = Gaussian(jnp.array(mean), jnp.log(std))
    oracle = scipy.stats.multivariate_normal(mean, np.diag(std**2))
    np.testing.assert_allclose(policy.log_prob(point), oracle.logpdf(point), rtol=1e-5)
    np.testing.assert_allclose(policy.entropy(), oracle.entropy(), rtol=1e-5)
    samples = policy.sample(policy.noise(KEY, (20_000, 2)))
    assert scipy.stats.kstest(((samples - mean) / std).ravel(), "norm").pvalue > 1e-3
