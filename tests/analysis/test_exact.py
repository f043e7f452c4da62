import jax
import numpy as np
import pytest
import scipy.special

import jaxac
from jaxac.envs.textbook import TabularMDP
from tests.probes import random_mdp, with_table

KEY = jax.random.key(0)


def solve(env, logits, **settings):
    agent = jaxac.reinforce(env, network="tabular", **settings)
    return jaxac.solve_exactly(agent, with_table(jaxac.init(agent, KEY), logits))


@pytest.mark.parametrize(
    ("p", "expected"), [(0.5, -12), (2 - 2**0.5, -11.657), (0.95, -44.21), (0.05, -82.11)]
)
def test_short_corridor(p, expected):
    found = solve("ShortCorridor-textbook", np.log([[p, 1 - p]]), gamma=1)
    assert found.objective == pytest.approx(expected, abs=0.006)
    slope = found.gradient[0] / (p * (1 - p))
    assert slope == pytest.approx(4 / p**2 - 2 / (1 - p) ** 2, rel=1e-3, abs=1e-3)


def test_gridworld():
    values = solve("Gridworld-textbook", np.zeros((25, 4)), gamma=0.9).values
    np.testing.assert_allclose(values[:5], [3.31, 8.79, 4.43, 5.32, 1.49], atol=0.005)


def test_random_walk():
    values = solve("RandomWalk-textbook", np.zeros((7, 1)), gamma=1).values
    np.testing.assert_allclose(values, [0, *np.arange(1, 6) / 6, 0], atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_solution_matches_dynamic_programming_and_finite_differences(seed):
    env, logits = random_mdp(seed), np.random.default_rng(seed).normal(size=(4, 2))
    mdp = jax.tree.map(np.asarray, env.default_params)

    def objective(logits):
        values, policy = np.zeros(4), scipy.special.softmax(logits, axis=1)
        for _ in range(6):
            backed_up = (mdp.transitions * (mdp.rewards + 0.8 * values)).sum(2)
            values = ~mdp.terminal * (policy * backed_up).sum(1)
        return mdp.start @ values

    nudges = 1e-5 * np.eye(8).reshape(8, 4, 2)
    gradient = [(objective(logits + n) - objective(logits - n)) / 2e-5 for n in nudges]
    found = solve(env, logits, gamma=0.8)
    np.testing.assert_allclose(found.objective, objective(logits), rtol=1e-5)
    np.testing.assert_allclose(found.gradient, gradient, atol=1e-5)


class Taxed(TabularMDP):
    def step_env(self, *args):
        obs, state, reward, *rest = super().step_env(*args)
        return obs, state, reward - 1, *rest


def test_rounded_probabilities_and_junk_in_terminal_rows_do_not_skew_the_solution():
    transitions = np.full((4, 1, 4), np.nan)
    transitions[:3] = [0.33331, 0.33331, 0.33331, 0]
    env = TabularMDP(transitions, [[1], [1], [1], [np.nan]], 0, [3], None, 1000)
    assert solve(env, np.zeros((4, 1)), gamma=1).objective == pytest.approx(1000, rel=1e-3)


def test_changed_arrays_take_the_constructors_forms():
    uniform, changes = np.full((2, 1, 2), 0.5), {"rewards": [[0], [3]], "start": 1, "terminal": [0]}
    env = TabularMDP(uniform, np.ones((2, 1)))
    assert solve(env, np.zeros((2, 1)), gamma=1, env_params=changes).objective == pytest.approx(6)


@pytest.mark.parametrize("env", ["CartPole-v1", Taxed(np.ones((1, 1, 1)), [[1]])])
def test_other_environments_are_refused(env):
    agent = jaxac.a2c(env)
    with pytest.raises(TypeError, match="only a plain TabularMDP"):
        jaxac.solve_exactly(agent, jaxac.init(agent, KEY))
