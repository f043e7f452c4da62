"""The on-policy step against known answers, and against plain versions of the same maths."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxac
from jaxac import rollout
from jaxac.distributions import Categorical
from tests.probes import AIM, PROBE, RAW, as_numpy, assert_close, assert_same_bits, next_batch, tiny

KEY = jax.random.key(0)


def targets(values, next_values, rewards, terminated, truncated, **settings):
    """The critic's targets for one environment whose observations are their own values."""
    agent = tiny(hidden=(), gamma=0.9, **RAW, **settings)
    state = jaxac.init(agent, KEY)
    critic = {"body": {"layers": [{"kernel": jnp.array([[1.0], [0]]), "bias": jnp.zeros(1)}]}}

    def column(values, dtype):
        return jnp.array(values, dtype)[:, None]

    batch = rollout.Rollout(
        obs=column(values, float)[..., None] * jnp.ones(2),
        next_obs=column(next_values, float)[..., None] * jnp.ones(2),
        policy=Categorical(jnp.zeros((len(values), 1, 2))),
        action=column([0] * len(values), int),
        reward=column(rewards, float),
        terminated=column(terminated, bool),
        truncated=column(truncated, bool),
    )
    return agent.samples(state.replace(params={"critic": critic}), batch)[0].target[:, 0]


@pytest.mark.parametrize(
    ("terminated", "truncated", "finite_horizon", "expected"),
    [(0, 1, False, 10), (1, 0, False, 1), (1, 1, False, 1), (0, 1, True, 1)],
)
def test_time_limit_bootstraps_from_final_observation(
    terminated, truncated, finite_horizon, expected
):
    ends = [terminated, 0, 0], [truncated, 0, 0]
    found = targets([0, 100, 0], [10, 0, 0], [1, 7, 7], *ends, finite_horizon=finite_horizon)
    assert found[0] == pytest.approx(expected)


def test_a_trace_stops_at_either_end_and_bootstraps_at_a_truncation():
    common = [0, 0, 0], [0, 10, 0], [0, 1, 5]
    assert_close(targets(*common, [0, 1, 0], [0, 0, 0], gae_lambda=1), np.array([0.9, 1, 5]))
    assert_close(targets(*common, [0, 0, 0], [0, 1, 0], gae_lambda=1), np.array([9, 10, 5]))


def plain_mlp(params, x):
    *hidden, last = params["body"]["layers"]
    for layer in hidden:
        x = jnp.tanh(x @ layer["kernel"] + layer["bias"])
    return x @ last["kernel"] + last["bias"]


def plain_log_prob_and_entropy(params, batch):
    output = plain_mlp(params, batch.obs)
    if "log_std" in params:
        log_prob = jax.scipy.stats.norm.logpdf(batch.action, output, jnp.exp(params["log_std"]))
        return log_prob.sum(-1), (params["log_std"] + 0.5 * np.log(2 * np.pi * np.e)).sum()
    log_probs = jax.nn.log_softmax(output)
    chosen = jnp.take_along_axis(log_probs, batch.action[..., None], -1)[..., 0]
    return chosen, -(jnp.exp(log_probs) * log_probs).sum(-1).mean()


def plain_update(agent, params, batch):
    """Whole-batch A2C or PPO as a textbook has it: no slices, flat vectors or shortcuts."""
    value, next_value = (
        np.array(plain_mlp(params["critic"], obs)[..., 0]) for obs in (batch.obs, batch.next_obs)
    )
    advantage, later = np.zeros_like(value), 0
    for t in reversed(range(len(value))):
        delta = batch.reward[t] + agent.gamma * next_value[t] * ~batch.terminated[t] - value[t]
        advantage[t] = later = delta + agent.gamma * agent.gae_lambda * ~batch.done[t] * later
    target, weight = value + advantage, (advantage - advantage.mean()) / advantage.std()
    old_log_prob, _ = plain_log_prob_and_entropy(params["actor"], batch)

    def loss(params):
        log_prob, entropy = plain_log_prob_and_entropy(params["actor"], batch)
        ratio, clip = jnp.exp(log_prob - old_log_prob), agent.clip
        if clip is None:
            policy_loss, clip = -(log_prob * weight).mean(), np.inf
        else:
            policy_loss = -jnp.minimum(
                ratio * weight, ratio.clip(1 - clip, 1 + clip) * weight
            ).mean()
        value_loss = optax.l2_loss(plain_mlp(params["critic"], batch.obs)[..., 0], target).mean()
        return policy_loss + 0.5 * value_loss - 0.01 * entropy, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "approx_kl": (ratio - 1 - jnp.log(ratio)).mean(),
            "clip_fraction": (abs(ratio - 1) > clip).mean(),
            "explained_variance": 1 - advantage.var() / target.var(),
        }

    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.sgd(agent.learning_rate))
    history = []
    for _ in range(agent.epochs):
        gradient, metrics = jax.jit(jax.grad(loss, has_aux=True))(params)
        history.append(metrics | {"gradient_norm": optax.tree.norm(gradient)})
        params = optax.apply_updates(params, optimizer.update(gradient, optimizer.init(params))[0])
    return params, jax.tree.map(lambda *values: np.mean(values), *history)


@pytest.mark.parametrize(
    ("env", "make", "settings"),
    [
        ("CartPole-v1", jaxac.ppo, {"epochs": 3, "minibatches": 1, "clip": 0.001}),
        ("Pendulum-v1", jaxac.a2c, {}),
    ],
)
def test_the_fast_update_is_the_plain_one(env, make, settings):
    shape = {"num_envs": 64, "rollout_length": 32, "hidden": (16, 8), "tuned": False}
    limit = {"max_steps_in_episode": 20}
    agent = make(
        env, env_params=limit, optimizer="sgd", learning_rate=0.5, **shape, **RAW, **settings
    )
    before = jaxac.init(agent, KEY)
    after, metrics = jaxac.advance(agent, before, 1)

    params, expected = plain_update(agent, before.params, as_numpy(next_batch(agent, before)))
    assert_close(after.params, params, 1e-5)
    assert_close({name: metrics[name][0] for name in expected}, expected, 1e-3)
    assert (expected["clip_fraction"] > 0.1) == (make is jaxac.ppo)


def test_the_loss_sees_observations_as_the_policy_did():
    """Or else the ratio would not start at 1, since the statistics move with every batch."""
    agent = tiny(AIM, epochs=1, minibatches=1, learning_rate=0.1)
    _, metrics = jaxac.train(agent, KEY)
    assert metrics["approx_kl"].max() < 1e-10


def test_statistics_use_raw_data_and_the_agents_gamma_and_returns_stay_raw():
    agent = tiny(gamma=0.5, rollout_length=10, total_steps=200, env_params={"reward": 100.0})
    state, metrics = jaxac.train(agent, KEY)
    history = 100 * np.cumsum(0.5 ** np.arange(5))
    assert agent.reward_scale(state) == pytest.approx(np.sqrt(np.mean(history**2)), rel=1e-5)
    assert (metrics["episode_return"] == 500).all()
    moments = state.statistics.observations
    assert (moments.mean[0], moments.variance[0]) == pytest.approx((2, 2))


def test_annealing_scales_both_rates():
    def change(agent):
        start = jaxac.init(agent, KEY).replace(update=jnp.int32(4))
        return jax.tree.map(jnp.subtract, jaxac.advance(agent, start, 1)[0].params, start.params)

    agent = tiny(make=jaxac.a2c, optimizer="sgd", learning_rate=0.3, critic_learning_rate=0.9)
    steady = agent.replace(anneal=False, learning_rate=0.1, critic_learning_rate=0.3)
    assert_close(change(agent), change(steady), 1e-6)


def test_a_rate_of_zero_freezes_only_its_network():
    agent = tiny(learning_rate=0, critic_learning_rate=0.1)
    before, after = jaxac.init(agent, KEY).params, jaxac.train(agent, KEY)[0].params
    assert_same_bits(after["actor"], before["actor"])
    assert optax.tree.norm(optax.tree.sub(after["critic"], before["critic"])) > 0.1


def test_act_samples_inside_the_bounds_and_is_greedy_on_request():
    agent = tiny(AIM, hidden=())
    state, keys = jaxac.init(agent, KEY), jax.random.split(KEY, 500)
    sampled, greedy = (
        jax.vmap(lambda key, g=greedy: agent.act(state, np.zeros(2), key, greedy=g)[0])(keys)
        for greedy in (False, True)
    )
    assert (sampled.min(0).tolist(), sampled.max(0).tolist()) == ([10, -3], [30, -2])
    assert (greedy == np.array([20, -2.5])).all()


def test_a_batch_of_observations_is_refused():
    agent = tiny(PROBE)
    with pytest.raises(ValueError, match=r"one observation of shape \(2,\)"):
        agent.value(jaxac.init(agent, KEY), jnp.ones((3, 2)))


def test_the_entropy_bonus_fades_over_the_last_share_of_the_run():
    agent = tiny(total_steps=320, entropy_coefficient=0.6, entropy_fade=0.3)
    state = jaxac.init(agent, KEY)
    weights = [agent._faded(state.replace(update=n)).entropy_coefficient for n in (0, 7, 8, 9)]
    np.testing.assert_allclose(weights, [0.6, 0.6, 0.4, 0.2], rtol=1e-6)
