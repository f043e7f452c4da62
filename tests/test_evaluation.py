import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxac
from tests.probes import AIM, Probe, tiny

KEY = jax.random.key(0)


class Lottery(Probe):
    """A quarter of the episodes last 50 steps, and the rest one."""

    def is_truncated(self, state, params):
        return state.time >= jnp.where(state.x < 0.25, 50, 1)


def test_long_episodes_count_as_often_as_they_occur():
    agent = tiny(Lottery())
    result = jaxac.evaluate(agent, jaxac.init(agent, KEY), KEY, num_episodes=4000)
    assert result.returns.shape == result.lengths.shape == (4000,)
    assert set(result.lengths.tolist()) == {1, 50}
    assert (result.lengths == 50).mean() == pytest.approx(0.25, abs=0.03)


def test_evaluation_uses_the_agents_current_env_params():
    agent = tiny()
    changed = agent.replace(env_params={"max_steps_in_episode": 700, "reward": 2})
    result = jaxac.evaluate(changed, jaxac.init(agent, KEY), KEY)
    assert (result.returns == 1400).all()
    assert (result.lengths == 700).all()


def test_evaluation_uses_the_saved_statistics_and_is_greedy_on_request():
    agent = tiny(AIM, total_steps=20_000, learning_rate=0.01)
    state, _ = jaxac.train(agent, KEY)
    forgetful = state.replace(statistics=jaxac.init(agent, KEY).statistics)

    def score(state, greedy):
        return jaxac.evaluate(agent, state, KEY, 1000, greedy).returns.mean()

    assert score(state, True) > score(state, False) > -0.1 > score(forgetful, True)


def test_an_episode_that_does_not_end_is_nan_and_not_a_partial_return():
    agent = tiny(Lottery())
    result = jaxac.evaluate(agent, jaxac.init(agent, KEY), KEY, max_steps=10)
    assert set(result.lengths.tolist()) == {1, 10}
    np.testing.assert_array_equal(np.isnan(result.returns), result.lengths == 10)
