"""The general settings learn. Scores are medians of five seeds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxac
from tests.probes import TIMELESS, Aim, Corridor, pick, slow

KEY = jax.random.key(0)


def median_return(agent, greedy=False):
    states = jaxac.sweep(agent, KEY, seeds=5, progress=False).states
    results = [jaxac.evaluate(agent, pick(states, i), KEY, 256, greedy) for i in range(5)]
    return np.median([result.returns.mean() for result in results])


@pytest.mark.parametrize(
    ("make", "env", "least"),
    [
        (jaxac.ppo, "CartPole-v1", 475),
        slow(jaxac.ppo, "Acrobot-v1", -100),
        (jaxac.ppo, "Pendulum-v1", -250),
        (jaxac.a2c, "CartPole-v1", 450),
        (jaxac.td_actor_critic, "CartPole-v1", 450),
        (jaxac.reinforce, "CartPole-v1", 450),
        # A random policy scores about −1,200.
        slow(jaxac.td_actor_critic, "Pendulum-v1", -600),
        slow(jaxac.reinforce, "Pendulum-v1", -600),
    ],
)
def test_defaults_solve_classic_control(make, env, least):
    assert median_return(make(env, tuned=False)) >= least


@pytest.mark.parametrize("make", [jaxac.ppo, slow(jaxac.a2c)])
@pytest.mark.parametrize(("units", "reward"), [(1e3, 1e-3), (1e-3, 1e3)])
def test_defaults_do_not_care_about_a_users_units(make, units, reward):
    """The best return is 0, and the best constant action gets −1/6."""
    agent = make(Aim(units), env_params={"reward": reward}, total_steps=100_000)
    assert median_return(agent, greedy=True) / reward > -0.01


@pytest.mark.parametrize("make", [jaxac.ppo, jaxac.a2c])
def test_defaults_find_a_sparse_reward(make):
    assert median_return(make(Corridor(), total_steps=100_000)) > 0.99


@pytest.mark.parametrize("make", [jaxac.ppo, jaxac.a2c, jaxac.td_actor_critic])
def test_the_critic_converges_to_the_exact_value_in_raw_units(make):
    agent = make(TIMELESS, gamma=0.9, total_steps=200_000)
    for changes, exact in [({"reward": 3.0}, 30), ({"reward": -2.0, "terminate_at": 1}, -2)]:
        state, _ = jaxac.train(agent.replace(env_params=changes), KEY)
        assert agent.value(state, jnp.ones(2)) == pytest.approx(exact, rel=0.02)
