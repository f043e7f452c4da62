import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxac
from tests.probes import (
    AIM,
    PROBE,
    QUIZ,
    RAW,
    assert_close,
    assert_near_in_norm,
    next_batch,
    pick,
    tiny,
)

KEY = jax.random.key(0)


@pytest.mark.parametrize(("memory", "least", "most"), [("gru", 0.99, 1), (None, -0.1, 0.1)])
def test_ppo_solves_memory_chain_only_with_memory(memory, least, most):
    agent = jaxac.ppo("MemoryChain-bsuite", memory=memory, total_steps=50_000)
    state, _ = jaxac.train(agent, KEY)
    assert least <= jaxac.evaluate(agent, state, KEY, 2000).returns.mean() <= most


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (jaxac.pqn, {"memory": "lstm", "rollout_length": 8}),
        (jaxac.reinforce, {"memory": "mingru", "shared_torso": True}),
    ],
    ids=["pqn", "reinforce"],
)
def test_other_agents_learn_to_remember(make, settings):
    agent = make("MemoryChain-bsuite", total_steps=30_000, num_envs=16, hidden=(16,), **settings)
    assert jaxac.evaluate(agent, jaxac.train(agent, KEY)[0], KEY).returns.mean() > 0.9


def test_a_whole_episodes_gradient_flows_through_the_stretches_that_it_is_cut_into():
    settings = {"env_params": {"terminate_at": 40, "max_steps_in_episode": 100}, "baseline": "none"}
    agent = tiny(
        PROBE, jaxac.reinforce, memory="gru", optimizer="sgd", learning_rate=1, **settings, **RAW
    )
    before = jaxac.init(agent, KEY)

    @jax.jit
    @jax.grad
    def plain_gradient(actor):
        batch = next_batch(agent, before)
        log_prob = jax.vmap(agent.log_prob_function(before), (None, 1, 1))
        to_go = (1 - 0.97 ** jnp.arange(40, 0, -1)) / 0.03
        return (log_prob(actor, batch.obs[:40], batch.action[:40]) @ to_go).mean()

    old, new = before.params["actor"], jaxac.advance(agent, before, 1)[0].params["actor"]
    assert_near_in_norm(jax.tree.map(jnp.subtract, new, old), plain_gradient(old), 1e-3)


@pytest.fixture(scope="module")
def recurrent():
    """Its rollouts begin inside episodes, and cross time limits. Large weights make memory show."""
    agent = tiny(memory="gru", memory_size=4, learning_rate=0, normalize_rewards=False)
    state = jaxac.init(agent, KEY)
    state = state.replace(params=jax.tree.map(lambda x: x + jnp.cos(1e3 * x), state.params))
    state, metrics = jaxac.advance(agent, state, 2)
    return agent, state, metrics, jax.device_get(jax.jit(next_batch)(agent, state))


def test_replayed_sequences_give_the_probabilities_that_acting_did(recurrent):
    _, _, metrics, batch = recurrent
    assert np.ptp(batch.policy.log_probs) > 1
    assert np.abs(metrics["approx_kl"]).max() < 1e-6


def test_memory_is_cleared_at_exactly_the_first_step_of_each_episode(recurrent):
    batch = recurrent[-1]
    assert batch.obs[:, 0, 0].tolist() == [1, 2, 3, 4, 0, 1, 2, 3]
    np.testing.assert_array_equal((batch.carry == 0).all(-1), batch.obs[..., 0] == 0)


def test_a_time_limit_bootstraps_with_the_memory_of_the_episode_that_it_cut(recurrent):
    agent, state, _, batch = recurrent
    batch = batch._replace(truncated=jnp.asarray(batch.truncated))
    targets = jax.jit(lambda batch: agent.samples(state, batch)[0].target)(batch)
    final, carry = (
        batch.next_obs[3, 0],
        agent.act(state, batch.obs[3, 0], KEY, batch.carry[3, 0])[1],
    )
    assert_close(targets[3, 0], 1 + 0.99 * agent.value(state, final, carry))
    assert abs(agent.value(state, final, carry) - agent.value(state, final)) > 0.01


def test_act_remembers_as_training_does(recurrent):
    agent, state, _, batch = recurrent
    carry = None
    for step in (pick(batch, time, 0) for time in range(4, 8)):
        action, carry = agent.act(state, step.obs, KEY, carry, greedy=True)
        assert action == step.policy.logits.argmax()
        assert_close(carry, step.next_carry)
    with pytest.raises(ValueError, match=r"what act last returned.*\(3,\)"):
        agent.act(state, step.obs, KEY, jnp.zeros(3))


@pytest.mark.parametrize(
    ("make", "env", "settings"),
    [
        (jaxac.a2c, AIM, {"memory": "lstm", "precision": "bfloat16"}),
        (jaxac.td_actor_critic, QUIZ, {"memory": "gru", "trace_decay": 0.9}),
        (jaxac.reinforce, QUIZ, {"memory": "gru", "baseline": "least_variance"}),
        (jaxac.reinforce, QUIZ, {"memory": "mingru", "update_each_step": True}),
        (jaxac.ppo, "Breakout-MinAtar", {"memory": "gru", "shared_torso": True, "tuned": False}),
    ],
)
def test_memory_combines_with_other_settings(make, env, settings):
    agent = make(env, hidden=(8, 8), memory_size=4, **settings)
    state, _ = jax.eval_shape(jaxac.train, agent, KEY)
    assert state.params["actor"]["torso"]["memory"]["input_kernel"].shape[0] == 8
    assert ("torso" in state.params["critic"]) != agent.shared_torso if agent.has_critic else True


def test_the_critics_loss_trains_a_shared_torso():
    agent = tiny(shared_torso=True)
    state = jaxac.init(agent, KEY)

    def value(params):
        return agent.value(state.replace(params=params), jnp.ones(2))

    gradient = jax.jit(jax.grad(value))(state.params)
    assert gradient["critic"]["body"]["layers"][0]["kernel"].shape == (8, 1)
    assert gradient["actor"]["torso"]["layers_0"]["layers"][0]["kernel"].any()


@pytest.mark.parametrize(
    ("given", "shape"),
    [
        ({"num_envs": 6}, (6, 64, 3)),
        ({"minibatches": 32}, (32, 64, 32)),
        ({"total_steps": 200}, (3, 64, 3)),
    ],
)
def test_defaults_adapt_so_that_minibatches_hold_whole_rollouts(given, shape):
    agent = jaxac.ppo(PROBE, memory="gru", **given)
    assert (agent.num_envs, agent.rollout_length, agent.minibatches) == shape


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (jaxac.ppo, {"memory": "gru", "num_envs": 4, "minibatches": 8}, "must divide num_envs=4"),
        (jaxac.ppo, {"memory": "GRU"}, "did you mean 'gru'"),
        (jaxac.ppo, {"memory": "gru", "network": "linear"}, "memory is not used"),
        (jaxac.ppo, {"memory_size": 8}, "memory_size is used only with"),
        (jaxac.ppo, {"shared_torso": True}, "would show the actor"),
        (jaxac.reinforce, {"shared_torso": True, "baseline": "none"}, "no critic"),
        (jaxac.dqn, {"memory": "gru"}, "'memory'"),
    ],
)
def test_settings_that_cannot_work_are_refused(make, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(QUIZ, **settings)
