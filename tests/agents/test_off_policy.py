"""The off-policy agents against plain versions of their papers' updates, and their settings."""

import functools
import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnax.environments import spaces
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import jaxac
from jaxac import memory, rollout
from jaxac.distributions import Categorical
from jaxac.features import Features
from jaxac.replay import Transitions
from tests.probes import AIM, PROBE, RAW, TIMELESS, Aim, assert_close, assert_same_bits, pick

KEY = jax.random.key(0)
SMALL = {"hidden": (8,), "batch_size": 16, "num_envs": 2, "buffer_size": 64, "warmup_steps": 0}


def plain_mlp(params, x):
    for layer in params["layers"][:-1]:
        x = x @ layer["kernel"] + layer["bias"]
        x = jax.nn.relu(jax.nn.standardize(x, epsilon=1e-6, algorithm="stable"))
    return x @ params["layers"][-1]["kernel"] + params["layers"][-1]["bias"]


def each_critic(params, *inputs):
    count = len(params["layers"][0]["bias"])
    return jnp.stack([plain_mlp(pick(params, i), jnp.hstack(inputs)) for i in range(count)])


def at(values, action):
    return values[..., np.arange(len(action)), action.astype(int).ravel()]


class PlainSAC:
    def q(self, critic, batch):
        return each_critic(critic, batch.obs, batch.action)[..., 0]

    def value_and_entropy(self, params, critic, obs, noise):
        mean, log_std = jnp.split(plain_mlp(params["actor"], obs), 2, -1)
        u = mean + jnp.exp(log_std) * noise
        log_prob = jax.scipy.stats.norm.logpdf(u, mean, jnp.exp(log_std)) + 2 * jnp.log(jnp.cosh(u))
        q = each_critic(critic, obs, jnp.tanh(u)).min(0)[:, 0]
        return q - jnp.exp(params["log_temperature"]) * log_prob.sum(-1), -log_prob.sum(-1)

    def next_value(self, params, targets, obs, noise):
        return self.value_and_entropy(params, targets["critic"], obs, noise)[0]

    def policy_losses(self, agent, params, obs, noise):
        def actor_loss(actor):
            changed = params | {"actor": actor}
            return -self.value_and_entropy(changed, params["critic"], obs, noise)[0].mean()

        entropy = self.value_and_entropy(params, params["critic"], obs, noise)[1].mean()
        return {
            "actor": actor_loss,
            "log_temperature": lambda x: x * (entropy - agent.target_entropy),
        }


class PlainDiscreteSAC(PlainSAC):
    def q(self, critic, batch):
        return at(each_critic(critic, batch.obs), batch.action)

    def value_and_entropy(self, params, critic, obs, noise):
        chance = jax.nn.softmax(plain_mlp(params["actor"], obs))
        soft = each_critic(critic, obs).min(0) - jnp.exp(params["log_temperature"]) * jnp.log(
            chance
        )
        return (chance * soft).sum(-1), -(chance * jnp.log(chance)).sum(-1)


class PlainTD3(PlainSAC):
    def next_value(self, params, targets, obs, noise):
        action = jnp.tanh(plain_mlp(targets["actor"], obs)) + (0.8 * noise).clip(-0.7, 0.7)
        return each_critic(targets["critic"], obs, action.clip(-1, 1)).min(0)[:, 0]

    def policy_losses(self, agent, params, obs, noise):
        def loss(actor):
            return -each_critic(params["critic"], obs, jnp.tanh(plain_mlp(actor, obs))).mean()

        return {"actor": loss}


class PlainDQN:
    def q_values(self, critic, obs):
        return plain_mlp(critic, obs)

    def q(self, critic, batch):
        return at(self.q_values(critic, batch.obs), batch.action)[None]

    def next_value(self, params, targets, obs, noise):
        return self.q_values(targets["critic"], obs).max(-1)

    def policy_losses(self, agent, params, obs, noise):
        return {}


class PlainDoubleDuelingDQN(PlainDQN):
    def q_values(self, critic, obs):
        value, advantage = jnp.split(plain_mlp(critic, obs), [1], -1)
        return value + advantage - advantage.mean(-1, keepdims=True)

    def next_value(self, params, targets, obs, noise):
        best = self.q_values(params["critic"], obs).argmax(-1)
        return at(self.q_values(targets["critic"], obs), best)


@functools.partial(jax.jit, static_argnums=0)
def plain_round(plain, agent, params, targets, batches, noise):
    """Plain SGD, one network and one critic at a time."""

    def descend(name, loss, rate):
        return optax.tree.add_scale(params[name], -rate, jax.grad(loss)(params[name]))

    params = dict(params)
    for i in range(len(batches.obs)):
        batch = pick(batches, i)
        value = plain.next_value(params, targets, batch.next_obs, noise[i])

        def critic_loss(critic, batch=batch, value=value):
            errors = plain.q(critic, batch) - batch.reward - batch.discount * value
            return jnp.square(errors).mean(-1).sum() / 2

        params["critic"] = descend("critic", critic_loss, 0.05)
    losses = plain.policy_losses(agent, params, batch.obs, noise[-1])
    params |= {name: descend(name, loss, 0.2) for name, loss in losses.items()}
    return params, optax.incremental_update({name: params[name] for name in targets}, targets, 0.3)


ACTOR = {"learning_rate": 0.2, "critic_learning_rate": 0.05}
PLAIN = {
    PlainSAC: (jaxac.sac, AIM, ACTOR | {"num_critics": 3, "updates_per_step": 2}),
    PlainDiscreteSAC: (jaxac.sac, PROBE, ACTOR),
    PlainTD3: (jaxac.td3, AIM, ACTOR | {"target_noise": 0.8, "target_noise_clip": 0.7}),
    PlainDQN: (jaxac.dqn, PROBE, {"learning_rate": 0.05, "double": False}),
    PlainDoubleDuelingDQN: (jaxac.dqn, PROBE, {"learning_rate": 0.05, "dueling": True}),
}


@pytest.mark.parametrize("plain", PLAIN)
def test_the_fast_update_is_the_plain_one(plain):
    make, env, settings = PLAIN[plain]
    fixed = {"optimizer": "sgd", "anneal": False, "layer_norm": True, "tau": 0.3}
    agent = make(env, rollout_length=4, **fixed, **SMALL, **RAW, **settings)
    random = np.random.default_rng(0)

    def draw(*shape):
        return np.float32(random.normal(size=shape))

    state = jax.tree.map(lambda x: 0.3 * draw(*x.shape), jax.eval_shape(agent.init, KEY))
    state = state.replace(update=0)
    delay = 2 if make is jaxac.td3 else 1
    shape = (4 * agent.updates_per_step // delay, delay, 16)
    action = np.tanh(draw(*shape, 2)) if env is AIM else np.float32(draw(*shape, 1) > 0)
    discount = np.float32(0.9) * (draw(*shape) > -1)
    batches = Transitions(draw(*shape, 2), action, draw(*shape), discount, draw(*shape, 2))
    noise = draw(shape[0], shape[1] + 1, 16, 2)

    found, _ = jax.jit(type(agent).learn)(agent, state, batches, noise)
    expected, plain = (state.params, state.targets), plain()
    for i in range(shape[0]):
        expected = plain_round(plain, agent, *expected, pick(batches, i), noise[i])
    assert_close((found.params, found.targets), expected)


def small_dqn(**settings):
    """Warms up for 3 updates of 8 steps, then takes 2 gradient steps in each."""
    shape = {"total_steps": 80, "warmup_steps": 20, "rollout_length": 4, "updates_per_step": 0.5}
    return jaxac.dqn(TIMELESS, **SMALL | shape | {"target_period": 4} | settings)


def test_learning_starts_after_the_warm_up_and_the_target_is_copied_on_time():
    agent = small_dqn()
    state = first = jaxac.init(agent, KEY)
    copied = first.params
    for update in range(1, 9):
        state, _ = jaxac.advance(agent, state, 1)
        gradient_steps = 2 * max(update - 3, 0)
        assert optax.tree.get(state.opt_state, "count") == gradient_steps
        has_moved = optax.tree.norm(optax.tree.sub(state.params, first.params)) > 0
        assert has_moved == (gradient_steps > 0)
        copied = state.params if gradient_steps % 4 == 0 else copied
        assert_same_bits(state.targets, copied)


def test_the_metrics_of_learning_leave_out_the_warm_up():
    each = jaxac.train(small_dqn(), KEY)[1]["value_loss"]
    assert np.isnan(each[:3]).all()
    assert (each[3:] > 0).all()
    pairs = jaxac.fit(small_dqn(max_records=5), KEY, progress=False)[1]["value_loss"]
    np.testing.assert_allclose(pairs, [np.nan, each[3], *each[4:].reshape(3, 2).mean(1)], rtol=1e-5)


def test_the_default_tau_follows_a_replaced_target_period():
    assert small_dqn(target_period=1).replace(target_period=4).target_rate == 1
    assert small_dqn().replace(target_period=1).target_rate == 0.01
    assert small_dqn(tau=0.5).replace(target_period=2).target_rate == 0.5


def test_a_delay_longer_than_the_run_is_refused():
    with pytest.raises(ValueError, match="target_period=15 is more than the run's 14 gradient"):
        small_dqn(target_period=14).replace(target_period=15)
    with pytest.raises(ValueError, match="policy_delay=9 is more than the run's 1 gradient"):
        jaxac.td3(AIM, total_steps=1).replace(policy_delay=9)


def test_the_actor_keeps_its_delay_across_updates():
    agent = jaxac.td3(AIM, rollout_length=3, **SMALL | {"hidden": ()})
    state, step = jax.jit(agent.init)(KEY), jax.jit(agent.step)
    for update, actor_steps in enumerate([1, 3, 4, 6]):
        state, _ = step(state.replace(update=update), KEY)
        counts = {name: optax.tree.get(one, "count") for name, one in state.opt_state.items()}
        assert counts == {"actor": actor_steps, "critic": 3 * (update + 1)}


def test_fit_gives_the_bits_of_single_updates_however_often_it_logs():
    agent = small_dqn()
    state = jaxac.init(agent, KEY)
    for _ in range(agent.num_updates):
        state, _ = jaxac.advance(agent, state, 1)
    assert_same_bits(jaxac.fit(agent.replace(max_records=3), KEY, progress=False)[0], state)


def test_a_run_taken_out_of_a_sweep_trains_on_with_its_buffer():
    agent = small_dqn(finite_horizon=True)
    with pytest.warns(RuntimeWarning, match=r"1 of 2 runs[^$]*nan}, seed 0: in update 1"):
        runs = jaxac.sweep(agent, KEY, env_params=[{}, {"reward": np.nan}], progress=False)
    state, _ = jaxac.advance(small_dqn(), pick(runs.states, 0, 0), 1)
    assert (state.update, state.replay.written, state.diverged_at) == (11, 44, 0)
    # Of the 32 steps kept, 28 are from the sweep, where every fifth ended the task.
    discounts = state.replay.sample(KEY, (2000,), 1, 1.0).discount
    assert (discounts == 0).mean() == pytest.approx(6 / 32, abs=0.03)


@pytest.mark.parametrize("runs", [(), (3,)], ids=["alone", "under vmap"])
def test_the_buffer_is_updated_in_place(runs):
    """A copy of any part of it inside the loop would need room that grows with it."""

    def scratch_bytes(buffer_size):
        agent = small_dqn(buffer_size=buffer_size)
        state = jax.eval_shape(jaxac.init, agent, KEY)
        state = jax.tree.map(lambda x: jax.ShapeDtypeStruct((*runs, *x.shape), x.dtype), state)

        def advance(state):
            return jaxac.advance(agent, state, 5)[0]

        compiled = (
            jax.jit(jax.vmap(advance) if runs else advance, donate_argnums=0).lower(state).compile()
        )
        return compiled.memory_analysis().temp_size_in_bytes

    # Its smallest array takes a quarter of a byte for each step.
    assert scratch_bytes(10_000_000) < 1_000_000


def test_train_can_be_differentiated():
    """Through the buffer, the targets, the temperature and the sampled actions."""
    shape = {"total_steps": 24, "rollout_length": 4, "n_steps": 2, "activation": "tanh"}
    # Where the least of two critics changes, the result jumps, and differences are no oracle.
    agent = jaxac.sac(AIM, env_params={"terminate_at": 3}, num_critics=1, **SMALL, **shape)
    settings = {"learning_rate": 0.01, "gamma": 0.8, "initial_temperature": 0.5, "tau": 0.3}

    @jax.jit
    @jax.value_and_grad
    def objective(settings):
        state, _ = jaxac.train(agent.replace(**settings), KEY)
        return agent.q_values(state.params, Features(jnp.ones(2), jnp.ones(2)), jnp.ones(2)).sum()

    for name, value in settings.items():
        above, below = (float(objective(settings | {name: value * f})[0]) for f in (1.01, 0.99))
        slope = (above - below) / (0.02 * value)
        assert abs(slope) > 1e-3
        assert float(objective(settings)[1][name]) == pytest.approx(slope, rel=0.03)


@pytest.mark.parametrize(("make", "env"), [(jaxac.sac, AIM), (jaxac.td3, AIM), (jaxac.dqn, PROBE)])
def test_train_traces_under_shard_map_and_with_64_bit_types_on(make, env):
    def run(keys):
        return jaxac.train(agent, keys[0])[1]["value_loss"]

    mesh = Mesh(jax.devices("cpu"), ("runs",))
    with jax.enable_x64():
        agent = make(env, total_steps=64, **SMALL)
        spread = jax.shard_map(run, mesh=mesh, in_specs=P("runs"), out_specs=P("runs"))
        assert jax.eval_shape(spread, jax.random.split(KEY, 2)).dtype == np.float32


def test_the_warm_up_acts_uniformly_and_the_buffer_gets_what_the_environment_did():
    agent = jaxac.td3(AIM, num_envs=250, warmup_steps=2000, hidden=(), exploration_noise=3)
    state, collect = jaxac.init(agent, KEY), jax.jit(type(agent).collect)
    random, noisy = (collect(agent, state.replace(update=n), KEY)[1].action for n in (0, 1))
    assert np.histogram(random, 4, (-1, 1))[0] == pytest.approx([1000] * 4, abs=110)
    assert (noisy.min(), noisy.max()) == (-1, 1)


def test_correlated_noise_lasts_across_updates_and_is_independent_otherwise():
    agent = jaxac.sac(
        AIM, num_envs=4000, rollout_length=2, warmup_steps=16_000, noise_correlation=0.8
    )

    def collect(state, key):
        state, batch, _ = agent.collect(state, key)
        return state, batch.action

    # During the warm-up, an action is its noise made uniform.
    _, actions = jax.lax.scan(collect, jaxac.init(agent, KEY), jax.random.split(KEY, 2))
    pairs = np.reshape(actions, (4, 2000, 4))  # time, and two environments' two dimensions
    in_time = 0.8 ** np.abs(np.arange(4) - np.arange(4)[:, None])
    correlations = np.corrcoef(pairs.swapaxes(1, 2).reshape(16, 2000))
    np.testing.assert_allclose(correlations, np.kron(in_time, np.eye(4)), atol=0.08)
    assert pairs.std((1, 2)) == pytest.approx([3**-0.5] * 4, abs=0.02)


@pytest.mark.parametrize(("update", "chance"), [(0, 1), (25, 0.6), (50, 0.2), (99, 0.2)])
def test_the_chance_of_a_random_action_falls_in_a_straight_line(update, chance):
    agent = small_dqn(total_steps=800, epsilon=0.2, exploration_fraction=0.5)
    state = jaxac.init(small_dqn(), KEY).replace(update=update)
    logits = agent.behaviour(state)(jnp.ones(2), None)[0].logits
    assert jax.nn.softmax(logits).min() == pytest.approx(chance / 2, abs=1e-5)


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [(0, 0, [11.8125, 16.25, 5]), (1, 0, [4.95, 1, 5]), (0, 1, [9, 10, 5]), (1, 1, [4.95, 1, 5])],
)
def test_pqns_target_is_the_q_lambda_return(terminated, truncated, expected):
    """G = r + 0.9 (max Q' + G') / 2, where an observation is its own best Q."""
    agent = jaxac.pqn(PROBE, hidden=(), gamma=0.9, gae_lambda=0.5, **RAW)
    layer = {"kernel": jnp.array([[-1.0, 1], [0, 0]]), "bias": jnp.zeros(2)}
    state = jaxac.init(agent, KEY).replace(params={"critic": {"layers": [layer]}})
    third = 100 if terminated or truncated else 28.8889
    obs, next_obs = (
        jnp.array(values)[:, None, None] * jnp.ones(2)
        for values in ([0, 10, third], [10, 10 if third == 100 else third, 0])
    )
    second = np.array([[False], [True], [False]])
    ends = second & bool(terminated), second & bool(truncated)
    policy, action = Categorical(jnp.zeros((3, 1, 2))), jnp.zeros((3, 1), int)
    batch = rollout.Rollout(obs, policy, action, jnp.array([[0.0], [1], [5]]), next_obs, *ends)
    assert_close(
        jax.jit(type(agent).samples)(agent, state, batch)[0].target[:, 0], np.array(expected)
    )


class Unbounded(Aim):
    def action_space(self, params):
        return spaces.Box(np.array([0, -np.inf]), 1, (2,))


@pytest.mark.parametrize(
    ("make", "env", "message"),
    [
        (jaxac.dqn, "Pendulum-v1", r"DQN needs discrete actions.*Pendulum-v1.*Box of shape \(1,\)"),
        (jaxac.pqn, "Pendulum-v1", "PQN needs discrete actions"),
        (jaxac.td3, "CartPole-v1", r"TD3 needs continuous actions.*CartPole-v1 is Discrete\(2\)"),
        (jaxac.ddpg, "CartPole-v1", "DDPG needs continuous actions"),
        (jaxac.sac, Unbounded(), "squashes actions into their bounds"),
    ],
)
def test_the_wrong_kind_of_action_space_is_refused(make, env, message):
    with pytest.raises(ValueError, match=message):
        make(env)


def test_a_buffer_that_cannot_fit_is_refused_with_its_size():
    """A step of CartPole is 4 + 3 floats, and every sixteenth has room for 4 + 1 more."""
    there_is = re.escape(memory.readable(memory.device_bytes()))
    with pytest.raises(ValueError, match=rf"takes 29,250.0 GB of memory.* has {there_is}"):
        jaxac.dqn("CartPole-v1", buffer_size=1e12)
    assert 1e9 < memory.device_bytes() < 1e13


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (jaxac.sac, {"batch_size": 1e11}, "GB of memory.*lower batch_size"),
        (jaxac.sac, {"updates_per_step": 0}, "updates_per_step must be finite and at least"),
        (jaxac.sac, {"updates_per_step": 0.3, "rollout_length": 5}, "5 × 0.3 must be whole"),
        (jaxac.sac, {"warmup_steps": -1}, "warmup_steps must be a whole number of at least 0"),
        (jaxac.sac, {"warmup_steps": 999, "total_steps": 999}, "warmup_steps=999 leaves no batch"),
        (
            jaxac.sac,
            {"buffer_size": 7, "num_envs": 8},
            "buffer_size=7 is less than num_envs × roll",
        ),
        (jaxac.sac, {"buffer_size": 99, "n_steps": 100}, "less than num_envs × n_steps"),
        (jaxac.sac, {"target_entropy": 0.7}, "target_entropy=0.7 cannot be reached"),
        (jaxac.sac, {"initial_temperature": 0}, "initial_temperature must be finite and above 0"),
        (jaxac.td3, {"network": "linear"}, "makes Q linear in a continuous action"),
        (jaxac.ddpg, {"num_critics": 2}, "DDPG does not use the setting 'num_critics'"),
    ],
)
def test_a_bad_setting_is_named_by_the_constructor_and_by_replace(make, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make("Pendulum-v1", **settings)
    with pytest.raises((TypeError, ValueError), match=message):
        make("Pendulum-v1").replace(**settings)


@pytest.mark.parametrize(("make", "env"), [(jaxac.td3, AIM), (jaxac.dqn, PROBE)])
def test_defaults_adapt_to_any_two_of_the_users_settings(make, env):
    choices = {
        "total_steps": 250,
        "num_envs": 7,
        "rollout_length": 10,
        "updates_per_step": 0.3,
        "buffer_size": 150,
        "warmup_steps": 201,
        "n_steps": 20,
    }
    for given in map(dict, itertools.combinations(choices.items(), 2)):
        agent = make(env, **given)
        assert {name: getattr(agent, name) for name in given} == given
        assert agent.gradient_steps == round(agent.rollout_length * agent.updates_per_step)


def test_the_default_n_steps_fits_a_tiny_buffer():
    assert jaxac.dqn(PROBE, buffer_size=1).n_steps == 1
    assert jaxac.dqn(PROBE, buffer_size=64, num_envs=32).n_steps == 2


def test_the_target_entropy_may_be_that_of_the_uniform_policy():
    assert jaxac.sac(PROBE, target_entropy=np.log(2)).target_entropy == np.float32(np.log(2))


def test_the_gradient_probe_refuses_agents_that_have_no_policy_gradient():
    agent = small_dqn()
    with pytest.raises(TypeError, match="on-policy agent with an actor, not DQN"):
        jaxac.probe_gradients(agent, jaxac.init(agent, KEY), KEY)
