import jax
import numpy as np
import pytest

import jaxac
from jaxac.envs.textbook import TabularMDP
from tests.probes import with_table

KEY = jax.random.key(0)


def test_the_best_walk_along_the_cliff_returns_minus_13():
    agent = jaxac.a2c("CliffWalking-textbook", network="tabular")
    mdp, values = jax.tree.map(np.asarray, agent.env_params), np.zeros(48)
    for _ in range(100):
        action_values = (mdp.transitions * (mdp.rewards + values)).sum(2)
        values = ~mdp.terminal * action_values.max(1)
    state = with_table(jaxac.init(agent, KEY), action_values)
    assert (jaxac.evaluate(agent, state, KEY, greedy=True).returns == -13).all()
    assert action_values[36, 1] == -113


@pytest.mark.parametrize(
    ("name", "gamma", "states", "expected", "tolerance"),
    [
        ("RandomWalk-textbook", 1, range(1, 6), np.arange(1, 6) / 6, 0.01),
        ("Gridworld-textbook", 0.9, range(5), [3.31, 8.79, 4.43, 5.32, 1.49], 0.1),
    ],
)
def test_td_learns_the_textbooks_values(name, gamma, states, expected, tolerance):
    rates = {"learning_rate": 0, "critic_learning_rate": 0.5, "anneal": True, "optimizer": "sgd"}
    agent = jaxac.td_actor_critic(
        name, network="tabular", gamma=gamma, num_envs=256, total_steps=4e6, **rates
    )
    state, _ = jaxac.train(agent, KEY)
    np.testing.assert_allclose([agent.value(state, s) for s in states], expected, atol=tolerance)


def test_reinforce_finds_the_corridors_best_random_policy():
    agent = jaxac.reinforce("ShortCorridor-textbook", network="tabular", gamma=1)
    state, _ = jaxac.train(agent, KEY)
    chance = jax.nn.softmax(state.params["actor"]["body"]["weights"][0])
    assert chance[0] == pytest.approx(2 - 2**0.5, abs=0.03)
    assert jaxac.evaluate(agent, state, KEY, 10_000).returns.mean() == pytest.approx(
        -11.66, abs=0.4
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transitions": np.ones((2, 1, 3))}, "transitions must be .state, action, next state"),
        ({"transitions": np.ones((2, 1, 2))}, "sum to 1"),
        ({"rewards": np.ones(2)}, "rewards must have shape"),
        ({"rewards": [[np.nan], [0]]}, "rewards must be finite"),
        ({"start": 5}, "start must be"),
        ({"terminal": [0]}, "start must be a state that is not terminal"),
        ({"terminal": [2]}, "terminal must list numbers"),
        ({"observations": [0]}, "observations must be 2 integers"),
    ],
)
def test_arrays_that_make_no_mdp_are_refused(changes, message):
    arrays = {"transitions": np.full((2, 1, 2), 0.5), "rewards": np.ones((2, 1))}
    with pytest.raises(ValueError, match=message):
        jaxac.a2c(TabularMDP(**arrays), env_params=changes)
    with pytest.raises(ValueError, match=message):
        TabularMDP(**arrays | changes)
