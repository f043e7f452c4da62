from typing import NamedTuple

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces
from gymnax.wrappers.purerl import GymnaxWrapper

import jaxac
from jaxac import envs
from jaxac.envs.params import complete
from tests.probes import AIM, PROBE, Probe, State, assert_close, slow, tiny

KEY = jax.random.key(0)
# MNISTBandit downloads its data.
NAMES = [name for name in gymnax.registered_envs if name != "MNISTBandit-bsuite"]
# One for each quirk: of spaces, dtypes, rewards, limits and ends.
QUIRKY = (
    "FrozenLake",
    "Catch",
    "Umbrella",
    "Bernoulli",
    "DeepSea",
    "Swimmer",
    "PointRobot",
    "Asterix",
)


@pytest.mark.parametrize(
    "name", [name if name.startswith(QUIRKY) else slow(name) for name in NAMES]
)
def test_every_environment_trains_by_name(name):
    agent = tiny(name, minibatches=1, env_params={"max_steps_in_episode": 20})
    state, metrics = jaxac.train(agent, KEY)
    assert state.diverged_at == 0
    assert metrics["episodes"].sum() >= 8
    assert metrics["gradient_norm"].max() > 0
    assert np.nanmax(metrics["episode_length"]) <= 20


@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith("MinAtar")])
def test_minatar_frames_lose_nothing_as_bools(name):
    env, (source, params) = envs.make(name), gymnax.make(name)

    def step(state, key):
        action = source.action_space(params).sample(key)
        obs, state, *_ = source.step(key, state, action, params)
        return state, obs

    frames = jax.lax.scan(step, source.reset(KEY, params)[1], jax.random.split(KEY, 3000))[1]
    assert env.observations.dtype == bool
    assert np.unique(frames).tolist() == [0, 1]


def test_only_finite_horizon_tasks_do_not_bootstrap():
    found = {name.split("-")[0] for name in NAMES if jaxac.ppo(name).finite_horizon}
    assert found == {
        "DiscountingChain",
        "BernoulliBandit",
        "GaussianBandit",
        "PointRobot",
        "MetaMaze",
    }
    assert jaxac.ppo(GymnaxWrapper(gymnax.make("MetaMaze-misc")[0])).finite_horizon


def test_a_discrete_observation_is_one_hot():
    features = envs.make("FrozenLake-misc").observations.features(jnp.int32(3))
    np.testing.assert_array_equal(features, np.eye(16)[3])


def test_only_observations_of_unknown_scale_are_normalised_by_default():
    names = ["CartPole-v1", "Breakout-MinAtar", "FrozenLake-misc"]
    assert [jaxac.ppo(name).normalize_observations for name in names] == [True, False, False]


@pytest.mark.parametrize(
    ("source", "changes", "low", "high"),
    [
        ("Pendulum-v1", {}, [-2], [2]),
        ("Pendulum-v1", {"max_torque": 5}, [-5], [5]),
        ("PointRobot-misc", {}, [-0.1, -0.1], [0.1, 0.1]),
        (AIM, {}, AIM.low, AIM.high),
    ],
)
def test_actions_span_exactly_the_bounds(source, changes, low, high):
    env = envs.make(source)
    for sample, bound in [(-9.0, low), (-1.0, low), (1.0, high), (9.0, high)]:
        action = env.to_action(jnp.full(len(low), sample), env.params(changes))
        np.testing.assert_allclose(action, bound, rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "derived"),
    [
        ({"masspole": 0.5}, {"total_mass": 1.5, "polemass_length": 0.25}),
        ({"masscart": 2.0, "length": 1.0}, {"total_mass": 2.1, "polemass_length": 0.1}),
        ({"total_mass": 7.0}, {}),
    ],
)
def test_cartpoles_derived_masses_follow_unless_set(changes, derived):
    env, (source, defaults) = envs.make("CartPole-v1"), gymnax.make("CartPole-v1")
    params = env.params(defaults.replace(**changes))
    state = env.reset(KEY, params).state
    expected = source.step_env(KEY, state, 1, defaults.replace(**changes, **derived))[0]
    assert_close(env.step(KEY, state, jnp.int32(1), params).obs, expected, 1e-6)


def tripled(result):
    obs, state, reward, *rest = result
    return obs, state, 3 * reward, *rest


class TriplingWrapper(GymnaxWrapper):
    def step(self, *args):
        return tripled(self._env.step(*args))


class TriplingSubclass(Probe):
    def step(self, *args):
        return tripled(super().step(*args))


@pytest.mark.parametrize("source", [TriplingWrapper(PROBE), TriplingSubclass()])
def test_an_overridden_step_takes_effect(source):
    agent = tiny(source, jaxac.a2c)
    state, metrics = jaxac.train(agent, KEY)
    assert (metrics["episode_return"] == 15).all()
    assert (jaxac.evaluate(agent, state, KEY).returns == 15).all()


def test_an_agent_made_inside_a_trace_leaks_nothing_into_later_ones():
    gymnax.register("Fresh-test", lambda: gymnax.make("Breakout-MinAtar")[0])
    try:
        jax.jit(lambda rate: jaxac.ppo("Fresh-test", learning_rate=rate).learning_rate)(0.1)
        assert jaxac.ppo("Fresh-test").env.source.action_set.tolist() == [0, 1, 3]
    finally:
        gymnax.registered_envs.remove("Fresh-test")


class Magnifying(GymnaxWrapper):
    def step(self, *args):
        obs, *rest = self._env.step(*args)
        return 10 * obs, *rest


def variant(**methods):
    return type("Mine", (Probe,), methods)()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("cartpole", "unknown environment 'cartpole'; did you mean 'CartPole-v1'"),
        ("Pendulum-v0", "did you mean 'Pendulum-v1'"),
        (Probe, "env must be a name, an object with"),
        (
            variant(observation_space=lambda *_: spaces.Dict({"a": spaces.Discrete(2)})),
            r"Mine declares an array at observation\['a'\], but gives observation$",
        ),
        (
            variant(observation_space=lambda *_: spaces.Box(0, 1, (3,))),
            r"Mine's observation has shape \(2,\), but its space declares shape \(3,\)",
        ),
        (
            variant(step_env=lambda *_: (1, 2, 3)),
            r"Mine.step_env must return \(obs, .*not 3 values",
        ),
        (variant(step=lambda *_: (jnp.ones(2), 0, 0, 0, 0, {})), 'put .* in info."final_obs'),
        (variant(reward=lambda *_: jnp.ones(2)), "reward must be a scalar"),
        (
            variant(
                reset_env=lambda *_: (jnp.ones(2), State(time=0, x=0)),
                step_env=lambda *_: (jnp.ones(2), State(time=1, x=0.5), 0.0, False, {}),
            ),
            r"state.x is int32 of shape \(\) after a reset, but float32",
        ),
        (
            variant(get_obs=lambda _, state: jnp.ones(2 + isinstance(state.time, jax.Array))),
            r"observation is float32 of shape \(2,\) after a reset, but float32 of shape \(3,\)",
        ),
        (Magnifying(PROBE), r'must change info\["final_observation"\] in the same way'),
        (
            type("Mine", (GymnaxWrapper,), {"step_env": None})(PROBE),
            "step_env is never called",
        ),
    ],
)
def test_an_unusable_environment_is_refused_with_the_cause(source, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jaxac.ppo(source)


def test_a_state_may_hold_a_key():
    keeper = variant(
        reset_env=lambda _, key, params: (jnp.ones(2), State(time=0, x=key)),
        step_env=lambda _, key, state, *rest: (
            jnp.ones(2),
            State(state.time + 1, key),
            1,
            False,
            {},
        ),
    )
    assert (jaxac.train(tiny(keeper, jaxac.a2c), KEY)[1]["episode_return"] == 5).all()


def test_spaces_made_from_untraced_params_work_and_cannot_go_stale():
    def numpy_box(self, params):
        high = np.array([params.reward, 1.0])
        return spaces.Box(-high, high, (2,))

    agent = tiny(variant(action_space=numpy_box), env_params={"reward": 3})
    action = jax.jit(lambda a: a.env.to_action(jnp.ones(2), a.env_params))(agent)
    assert action.tolist() == [3, 1]
    counted = tiny(variant(action_space=lambda _, p: spaces.Discrete(p.max_steps_in_episode)))
    for stale, change in [(agent, {"reward": 4}), (counted, {"max_steps_in_episode": 9})]:
        assert stale.replace(env_params={"terminate_at": 7}).env_params.terminate_at == 7
        with pytest.raises(ValueError, match="change Mine's spaces"):
            stale.replace(env_params=change)


class TupleParams(NamedTuple):
    speed: float = 1.0
    goal: np.ndarray = np.zeros(2, np.float32)


@pytest.mark.parametrize("defaults", [TupleParams(), TupleParams()._asdict()])
def test_a_dict_changes_params_of_any_kind(defaults):
    changed = complete(defaults, {"goal": [1, 2]})
    assert type(changed) is type(defaults)
    speed, goal = changed.values() if isinstance(changed, dict) else changed
    assert (speed, goal.tolist(), goal.dtype) == (1, [1, 2], np.float32)
