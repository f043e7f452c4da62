from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces

import jaxac
from jaxac.envs.spaces import Box, Discrete, MultiDiscrete, from_tree
from jaxac.features import Observer
from tests.probes import QUIZ, Probe, assert_close, next_batch, pick

KEY = jax.random.key(0)
CHOICES = MultiDiscrete((2, 3), np.int32, (2,))


def observer(parts, actions=CHOICES, privileged=()):
    env = SimpleNamespace(name="Made", observations=from_tree(parts), actions=actions)
    Observer(env, privileged).check()
    return Observer(env, privileged)


def test_only_parts_of_unknown_scale_are_standardised():
    parts = Box((1, 2), np.uint8, 255), Discrete(2, np.int32), Box((), float), Box((1,), bool)
    seen = observer(parts)
    moments = jax.tree.map(lambda x: 4 * jnp.ones_like(x), seen.unit_moments())
    obs = np.uint8([[51, 255]]), np.int32(1), np.float32(10), np.array([True])
    assert_close(seen.features(obs, moments).actor, np.array([0.2, 1, 0, 1, 3, 1]))


@pytest.mark.parametrize(
    "mask",
    [np.array([0, 1, 1, 0, 1]), np.array([[0, 1, 1], [1, 0, 1]]), (np.r_[0, 1], np.r_[1, 0, 1])],
    ids=["joined", "padded", "tuple"],
)
def test_a_multi_discrete_mask_may_take_three_forms(mask):
    seen = observer({"action_mask": jax.tree.map(lambda x: Box(x.shape, x.dtype), mask)})
    assert seen.legal({"action_mask": mask}).tolist() == [[0, 1, 0], [1, 0, 1]]
    nothing = jax.tree.map(np.zeros_like, mask)
    assert seen.legal({"action_mask": nothing}).tolist() == [[1, 1, 0], [1, 1, 1]]


@pytest.mark.parametrize(
    ("actions", "privileged", "message"),
    [
        (Discrete(4, int), (), r"action_mask has shape \(5,\), but its actions need \(4,\)"),
        (Box((5,), float), (), "its actions are continuous"),
        (CHOICES, ("secrets",), "did you mean 'secret'"),
        (CHOICES, ("action_mask",), "the actor must obey it"),
    ],
)
def test_masks_and_names_that_do_not_fit_are_refused(actions, privileged, message):
    with pytest.raises(ValueError, match=message):
        observer({"action_mask": Box((5,), bool), "secret": Box((), float)}, actions, privileged)


@pytest.mark.parametrize("make", [jaxac.dqn, jaxac.sac])
def test_an_off_policy_agent_neither_takes_nor_bootstraps_from_a_masked_action(make):
    agent = make(QUIZ, total_steps=3000, warmup_steps=500, hidden=(16,), batch_size=32, gamma=0.9)
    state = jaxac.init(agent, KEY)
    # Q of the masked actions starts far too high, and nothing that is replayed corrects it.
    critic = jax.tree.map(lambda x: x, state.params["critic"])
    critic["layers"][-1]["bias"] += jnp.array([0, 0, 0, 1e3])
    high = state.replace(params=state.params | {"critic": critic})
    odd_step = {"cue": [50, 50], "time": 1, "action_mask": [1, 1, 1, 0], "privileged_answer": [0]}
    assert abs(agent.value(high, odd_step)) < 1

    _, metrics = jaxac.advance(agent, state, agent.num_updates)
    assert 0.1 < metrics["episode_return"].mean() < metrics["episode_return"].max() <= 1
    assert np.nanmax(metrics.get("temperature", 0)) < 1


def test_the_critic_sees_privileged_entries_and_no_policy_does():
    agent = jaxac.a2c(QUIZ, total_steps=20_000, hidden=(16,), learning_rate=0.01)
    state, metrics = jaxac.train(agent, KEY)
    assert 0.4 < metrics["episode_return"][-20:].mean() < 0.6

    obs = {"cue": [50, 50], "time": 2, "action_mask": [1, 1, 0, 1]}
    action, _ = agent.act(state, obs, KEY, greedy=True)
    if_right, if_wrong = (
        agent.value(state, obs | {"privileged_answer": [x]}) for x in (action, 1 - action)
    )
    assert if_right > if_wrong
    with pytest.raises(ValueError, match="privileged_answer"):
        agent.value(state, obs)
    for make in (jaxac.dqn, jaxac.pqn):
        assert make(QUIZ).state_shapes().params["critic"]["layers"][0]["kernel"].shape[0] == 10


class Dials(Probe):
    """Pays 1 for the last value of the first dial, and 1 if the second tells whether x > 0.5."""

    def reward(self, state, action, params):
        return 1.0 * (action[0] == 4) + (action[1] == (state.x > 0.5))

    def action_space(self, params):
        return spaces.Tuple([spaces.Discrete(5), spaces.Discrete(2)])


def test_multi_discrete_actions_are_independent_choices_and_are_learned():
    agent = jaxac.a2c(Dials(), total_steps=40_000, hidden=(16,), learning_rate=0.02)
    batch = jax.jit(next_batch)(agent, jaxac.init(agent, KEY))
    first = pick(batch, 0, 0)
    assert batch.action.max((0, 1)).tolist() == [4, 1]
    assert first.policy.entropy() == pytest.approx(np.log(10), abs=0.01)
    assert first.policy.log_prob(first.action) == pytest.approx(-np.log(10), abs=0.1)
    assert jaxac.train(agent, KEY)[1]["episode_return"][-5:].mean() > 9.5
    with pytest.raises(ValueError, match="is multi-discrete"):
        jaxac.sac(agent.env.source)
