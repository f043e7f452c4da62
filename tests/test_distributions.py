import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats

from jaxac.distributions import Categorical, Gaussian, SquashedGaussian, epsilon_greedy, masked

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


def test_a_squashed_gaussian_matches_a_change_of_variables():
    mean, std, noise = np.array([0.3, -1]), np.array([0.5, 2]), np.array([1.0, 0.2])
    policy = SquashedGaussian(Gaussian(jnp.array(mean), jnp.log(std)))
    action = np.asarray(policy.sample(noise), float)
    density = scipy.stats.norm(mean, std).pdf(np.arctanh(action)) / (1 - action**2)
    np.testing.assert_allclose(policy.log_prob_of_sample(noise), np.log(density).sum(), rtol=1e-5)


def test_a_saturated_squashed_gaussian_has_the_right_density_and_finite_gradients():
    def log_prob(gaussian):
        return SquashedGaussian(gaussian).log_prob_of_sample(jnp.zeros(1))

    for sign in (1, -1):
        gaussian = Gaussian(jnp.array([20.0 * sign]), jnp.zeros(1))
        np.testing.assert_allclose(log_prob(gaussian), 37.695, atol=1e-3)
        np.testing.assert_allclose(jax.grad(log_prob)(gaussian), [[2 * sign], [-1]])


def test_epsilon_greedy_shares_ties_and_keeps_the_best_action_most_likely():
    q = jnp.array([1.0, 3, 3, 0])
    chances = jax.nn.softmax(epsilon_greedy(q, 0.2).logits)
    np.testing.assert_allclose(chances, [0.05, 0.45, 0.45, 0.05], rtol=1e-5)
    assert [epsilon_greedy(q, epsilon).sample(0) for epsilon in (0, 1)] == [1, 1]


def test_a_masked_action_has_no_chance_and_gradients_stay_finite():
    legal, logits = np.array([True, False, True]), jnp.array([0.0, 1e4, 0.0])

    def entropy_and_log_prob(logits):
        policy = Categorical(masked(logits, legal))
        return policy.entropy() + policy.log_prob(jnp.int32(0))

    assert jnp.exp(Categorical(masked(logits, legal)).log_probs).tolist() == [0.5, 0, 0.5]
    np.testing.assert_allclose(jax.grad(entropy_and_log_prob)(logits), [0.5, 0, -0.5], atol=1e-6)
    chances = jax.nn.softmax(epsilon_greedy(logits.at[0].set(1), 0.2, legal).logits)
    np.testing.assert_allclose(chances, [0.9, 0, 0.1], rtol=1e-6)
