import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

import jaxac
from jaxac.estimators import BASELINES, CREDITS
from jaxac.features import Features
from jaxac.step_count import StepCount
from tests.probes import (
    AIM,
    PROBE,
    RAW,
    Probe,
    assert_close,
    assert_same_bits,
    next_batch,
    pick,
    random_mdp,
    slow,
    tiny,
    with_table,
)

KEY = jax.random.key(0)
TEXTBOOK = {"network": "tabular", "optimizer": "sgd", "anneal": False, **RAW}
MDP = random_mdp(0)


@pytest.mark.parametrize(
    ("credit", "baseline"),
    [
        case if case[0] == "to_go" or case[1] == "mean" else slow(*case)
        for case in itertools.product(CREDITS, BASELINES)
    ],
)
def test_an_update_from_two_episodes_is_the_exact_gradient_on_average(credit, baseline):
    choices = {"credit": credit, "baseline": baseline, "discount_steps": credit == "to_go"}
    agent = jaxac.reinforce(MDP, num_envs=2, gamma=0.8, learning_rate=1, **choices, **TEXTBOOK)
    random = np.random.default_rng(0)
    critic = random.normal(size=4) if baseline == "value" else None
    start = with_table(jaxac.init(agent, KEY), random.normal(size=(4, 2)), critic)

    def change(key):
        after, _ = jaxac.advance(agent, start.replace(key=key), 1)
        return ravel_pytree(optax.tree.sub(after.params["actor"], start.params["actor"]))[0]

    changes = np.asarray(jax.jit(jax.vmap(change))(jax.random.split(KEY, 1_000_000)), np.float64)
    error = changes.std(0) / len(changes) ** 0.5
    exact = jaxac.solve_exactly(agent, start).gradient
    assert (abs(changes.mean(0) - exact) <= 4 * error).all()
    assert (error < 0.05 * abs(exact).max()).all()


def test_long_episodes_skipped_slices_and_metrics_match_a_plain_sum():
    limit = {"max_steps_in_episode": 300}
    agent = tiny("CartPole-v1", jaxac.reinforce, num_envs=32, env_params=limit, **RAW)
    agent = agent.replace(optimizer="sgd", learning_rate=0.01, entropy_coefficient=0.1)
    before = jaxac.init(agent, KEY)
    after, metrics = jaxac.advance(agent, before, 1)

    batch = jax.jit(next_batch)(agent, before)
    live, lengths = np.asarray(batch.live), np.asarray(batch.live).sum(0)
    assert 32 < lengths.max() < 150
    remaining = lengths - np.arange(len(live))[:, None]
    to_go = ((1 - 0.97**remaining) / 0.03)[live]
    obs, action = Features(batch.obs[live], batch.obs[live]), batch.action[live]
    advantage = to_go - agent.critic(before.params, obs)

    def loss(params):
        policy, errors = agent.policy(params, obs), (agent.critic(params, obs) - to_go) ** 2 / 2
        terms = errors - advantage * policy.log_prob(action) - 0.1 * policy.entropy()
        return terms.sum() / 32, {"value_loss": errors.mean(), "entropy": policy.entropy().mean()}

    gradient, expected = jax.grad(loss, has_aux=True)(before.params)
    assert_close(after.params, jax.tree.map(lambda p, g: p - 0.01 * g, before.params, gradient))
    expected |= {"episode_return": lengths.mean(), "step": lengths.sum(), "episodes": np.int32(32)}
    assert_close({name: metrics[name][0] for name in expected}, expected)


def test_an_episode_runs_to_its_time_limit_which_does_not_bootstrap():
    agent = tiny(PROBE, jaxac.reinforce, gamma=1, env_params={"max_steps_in_episode": 777}, **RAW)
    state = jaxac.init(agent, KEY)
    sample, _ = agent.samples(state, next_batch(agent, state))
    assert (sample.target[0] == 777).all()


def test_stepping_stops_when_every_episode_has_ended():
    calls = []

    class Counting(Probe):
        def step_env(self, *args):
            jax.debug.callback(lambda: calls.append(None))
            return super().step_env(*args)

    agent = tiny(Counting(), jaxac.reinforce, env_params={"max_steps_in_episode": 1000})

    def steps(length):
        changed = agent.replace(env_params={"terminate_at": length})
        return jaxac.advance(changed, jaxac.init(changed, KEY), 1)[1]["step"][0]

    assert jax.vmap(steps)(jnp.array([3, 41])).tolist() == [12, 164]
    assert len(calls) == 41


def test_a_run_ends_with_the_batch_that_spends_its_budget(capsys):
    agent = tiny(PROBE, jaxac.reinforce, total_steps=1000, max_records=7)
    runs = jaxac.sweep(agent, KEY, env_params=[{"terminate_at": 1}, {"terminate_at": 3}])
    assert runs.metrics["step"][:, 0, -1].tolist() == [1000, 1008]
    assert runs.states.update.ravel().tolist() == [250, 84]
    assert (runs.metrics["episodes"] > 0).all()
    assert "100%" in capsys.readouterr().err
    alone = jaxac.train(agent.replace(env_params={"terminate_at": 3}), jax.random.split(KEY, 1)[0])
    assert_close(pick((runs.states, runs.metrics), 1, 0), alone, 1e-3)


def test_the_budget_and_annealing_stay_right_past_two_billion_steps():
    agent = tiny(PROBE, jaxac.reinforce, total_steps=2**32)
    state = jaxac.init(agent, KEY).replace(steps=StepCount.of(3 * 2**30))
    assert agent.share_left(state) == 0.25
    assert StepCount.of(2**32 - 21).plus(20).is_below(2**32)
    assert not StepCount.of(2**32 - 20).plus(20).is_below(2**32)


def test_steps_after_an_episodes_end_do_not_move_the_optimiser():
    def learned(limit):
        changes = {"terminate_at": 3, "max_steps_in_episode": limit}
        agent = tiny(PROBE, jaxac.reinforce, update_each_step=True, env_params=changes)
        return jaxac.advance(agent, jaxac.init(agent, KEY), 2)[0].opt_state["critic"][0].count

    assert learned(3) == learned(20) == 6


def test_advance_has_a_reverse_mode_derivative_and_train_a_forward_one():
    agent = tiny(AIM, jaxac.reinforce, total_steps=12)

    def entropy(rate, whole):
        changed = agent.replace(learning_rate=rate)
        run = (
            jaxac.train(changed, KEY)
            if whole
            else jaxac.advance(changed, jaxac.init(changed, KEY), 3)
        )
        return run[0].params["actor"]["log_std"].sum()

    slope = (entropy(0.011, True) - entropy(0.009, True)) / 0.002
    assert_close(jax.grad(entropy)(0.01, False), slope, 1e-2)
    assert_close(jax.jacfwd(entropy)(0.01, True), slope, 1e-2)


def test_least_variance_memory_is_not_parameters_times_episodes():
    def memory(baseline):
        agent = jaxac.reinforce("CartPole-v1", num_envs=256, hidden=(256, 256), baseline=baseline)
        return jax.jit(jaxac.train).lower(agent, KEY).compile().memory_analysis().temp_size_in_bytes

    one_gradient = 4 * 256 * 256
    assert memory("least_variance") - memory("mean") < 64 * one_gradient


class Endless(Probe):
    def is_truncated(self, state, params):
        return False


@pytest.mark.parametrize(
    ("env", "limit"), [(PROBE, jnp.inf), (PROBE, 2**31 - 1), (PROBE, -1), (Endless(), 5)]
)
def test_whole_episodes_without_a_limit_are_refused(env, limit):
    with pytest.raises(ValueError, match="whole episodes need a limit on their length"):
        jaxac.reinforce(env, env_params={"max_steps_in_episode": limit})


def test_an_episode_past_the_buffer_is_an_error_and_is_never_cut_short():
    agent = tiny(PROBE, jaxac.reinforce)
    with pytest.raises(ValueError, match="max_episode_steps=5 has no room for the time limit, 6"):
        agent.replace(env_params={"max_steps_in_episode": 6})

    def diverged_at(limit):
        return jaxac.train(agent.replace(env_params={"max_steps_in_episode": limit}), KEY)[
            0
        ].diverged_at

    assert_same_bits(jax.vmap(diverged_at)(jnp.array([5, 6])), np.array([0, 1]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"baseline": "mean", "num_envs": 1}, "num_envs must be at least 2"),
        ({"baseline": "none", "critic_learning_rate": 1}, "critic_learning_rate is not used"),
        ({"credit": "total", "discount_steps": True}, "discount_steps is not used"),
    ],
)
def test_settings_that_clash_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        jaxac.reinforce("CartPole-v1", **settings)


def corridor_curves(episodes, **settings):
    """The exact return of 100 runs of Sutton and Barto's REINFORCE, after so many episodes."""
    agent = jaxac.reinforce(
        "ShortCorridor-textbook",
        env_params={"max_steps_in_episode": 400},
        num_envs=1,
        gamma=1,
        update_each_step=True,
        **settings,
        **TEXTBOOK,
    )

    def run(agent, key):
        start = with_table(jaxac.init(agent, key), np.log([[0.05, 0.95]]))
        return jaxac.solve_exactly(agent, jaxac.advance(agent, start, episodes)[0]).objective

    return np.median(jax.vmap(run, (None, 0))(agent, jax.random.split(KEY, 100)))


@pytest.mark.parametrize(("exponent", "expected"), [(-12, -11.8), (-13, -12.4), (-14, -14.7)])
def test_figure_13_1(exponent, expected):
    found = corridor_curves(1000, baseline="none", learning_rate=2.0**exponent)
    assert found == pytest.approx(expected, abs=0.4)


def test_figure_13_2():
    rates = {"learning_rate": 2.0**-9, "critic_learning_rate": 2.0**-6}
    assert corridor_curves(1000, **rates) == pytest.approx(-11.8, abs=0.2)
    assert corridor_curves(100, **rates) > -12.5
