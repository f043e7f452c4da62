import jax
import numpy as np
import pytest

import jaxac
from jaxac.envs.textbook import TabularMDP
from tests.probes import assert_close, random_mdp, tiny, with_table

KEY = jax.random.key(0)
MDP = random_mdp(0)


def probe(env, logits, gamma=1, env_params=None, key=KEY, **options):
    agent = jaxac.reinforce(env, env_params=env_params, network="tabular", gamma=gamma)
    critic = np.linspace(-3, 3, len(logits))
    state = with_table(jaxac.init(agent, KEY), logits, critic)
    return jaxac.probe_gradients(agent, state, key, **{"batches": 64, "batch_size": 1024} | options)


def assert_agrees(estimate, gradient, variance):
    assert (abs(estimate.mean - np.array(gradient)) <= 4 * estimate.mean_error + 1e-6).all()
    assert estimate.variance == pytest.approx(variance, rel=0.02, abs=0.01)


def test_two_armed_bandit():
    bandit = TabularMDP(np.ones((1, 2, 1)), [[5, 10]], max_steps_in_episode=1)
    found = probe(bandit, np.log([[0.2, 0.8]]))
    for name, variance in [("total", 11.52), ("total, mean", 2.88), ("total, least_variance", 0)]:
        assert_agrees(found[name], [-0.8, 0.8], variance)


def two_steps(rewards):
    return TabularMDP(np.eye(2)[[[1, 1], [1, 1]]], rewards, max_steps_in_episode=2)


@pytest.mark.parametrize(
    ("rewards", "total", "to_go"), [([[4, 6], [0, 2]], 37, 19), ([[-6, -4], [4, 6]], 1, 13)]
)
def test_reward_to_go_usually_helps_but_not_always(rewards, total, to_go):
    found = probe(two_steps(rewards), np.zeros((2, 2)), batch_size=128, batches=512)
    assert_agrees(found["total"], [-0.5, 0.5, -0.5, 0.5], total)
    assert_agrees(found["to_go"], [-0.5, 0.5, -0.5, 0.5], to_go)


@pytest.mark.parametrize(("batches", "batch_size"), [(32_768, 2), (128, 512)])
def test_only_estimators_that_bootstrap_from_a_wrong_critic_are_biased(batches, batch_size):
    for seed in range(3):
        logits, params = (
            np.random.default_rng(seed).normal(size=(4, 2)),
            random_mdp(seed).default_params,
        )
        sizes = {
            "batches": batches,
            "batch_size": batch_size,
            "n_steps": [2, 6],
            "gae_lambdas": [0.5, 1],
        }
        found = probe(MDP, logits, 0.8, params, **sizes)
        biased = {name for name, e in found.items() if (abs(e.bias) > 4.5 * e.mean_error).any()}
        assert biased == {"td", "2-step", "gae(0.5)"}
        assert_close(found["gae(1)"], found["to_go, value"], 1e-3)
        assert_close(found["6-step"], found["to_go, value"], 1e-3)


def test_td_is_unbiased_with_exact_values_and_each_rung_lowers_the_variance():
    params = MDP.default_params.replace(max_steps_in_episode=60)
    agent = jaxac.a2c(MDP, env_params=params, network="tabular", gamma=0.8)
    state = jaxac.init(agent, KEY)
    values = jaxac.solve_exactly(agent, state).values
    found = jaxac.probe_gradients(agent, state, KEY, batches=128, batch_size=64, values=values)
    assert (abs(found["td"].bias) <= 4 * found["td"].mean_error).all()
    variances = [found[name].variance for name in ("total", "to_go", "to_go, value", "td")]
    assert variances == sorted(variances, reverse=True)
    assert found["to_go, least_variance"].variance < found["to_go"].variance


def test_dropping_the_discount_of_steps_biases_the_gradient():
    found = probe(MDP, np.zeros((4, 2)), 0.5, discount_steps=False)["to_go"]
    assert (abs(found.bias) > 10 * found.mean_error).any()


def test_standard_errors_match_the_spread_of_repeated_probes():
    sizes = {"batches": 32, "batch_size": 8}
    repeats = [probe(MDP, np.zeros((4, 2)), key=key, **sizes) for key in jax.random.split(KEY, 150)]
    found = jax.tree.map(lambda *each: np.stack(each), *[one["to_go, mean"] for one in repeats])
    np.testing.assert_allclose(found.mean.std(0), found.mean_error.mean(0), rtol=0.25)
    np.testing.assert_allclose(found.variance.std(), found.variance_error.mean(), rtol=0.25)


def test_any_agent_and_environment_can_be_probed_in_raw_units():
    agent = tiny(
        "Pendulum-v1", env_params={"max_steps_in_episode": 40}, total_steps=20_000, gamma=0.8
    )
    state, _ = jaxac.train(agent, KEY)
    found = jaxac.probe_gradients(agent, state, KEY, batches=8, discount_steps=False)
    assert list(found)[:2] == ["total", "total, mean"]
    assert found["td"].bias is None
    assert found["td"].variance < found["to_go"].variance / 10
