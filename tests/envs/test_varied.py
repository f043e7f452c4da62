from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.wrappers import LogWrapper

import jaxac
from tests.probes import PROBE, assert_same_bits, next_batch, tiny

KEY = jax.random.key(0)
REWARDS = np.float32([1, 2, 3, 4])


def scaled_reward(key, params):
    return {"reward": params.reward * jax.random.uniform(key, minval=1, maxval=1.1)}


def rollout_of(agent):
    return jax.device_get(jax.jit(lambda agent: next_batch(agent, jaxac.init(agent, KEY)))(agent))


def test_each_environment_keeps_its_own_row_of_parameters():
    limits = np.array([2, 3, 2, 5])
    agent = tiny(env_params={"reward": REWARDS, "max_steps_in_episode": limits}, num_envs=8)
    batch = rollout_of(agent)
    np.testing.assert_array_equal(batch.reward, np.tile(REWARDS, (8, 2)))
    np.testing.assert_array_equal(batch.obs[..., 0], np.arange(8)[:, None] % np.tile(limits, 2))
    assert agent.env.time_limit(agent.env_params) == 5
    result = jaxac.evaluate(agent, jaxac.init(agent, KEY), KEY, 8)
    assert result.returns.tolist() == [2, 6, 6, 20] * 2


@pytest.mark.parametrize("source", [PROBE, LogWrapper(PROBE)], ids=["plain", "self-resetting"])
def test_randomize_draws_once_for_each_episode_from_its_environments_row(source):
    batch = rollout_of(tiny(source, env_params={"reward": REWARDS}, randomize=scaled_reward))
    factors = batch.reward / REWARDS
    assert ((factors >= 1) & (factors <= 1.1)).all()
    assert (factors[:5] == factors[0]).all()
    assert (factors[5:] == factors[5]).all()
    assert len(np.unique(factors)) == 8


def test_fewer_episodes_than_rows_are_a_fair_sample_of_them():
    agent = tiny(
        env_params={"reward": np.arange(64.0), "terminate_at": 1}, num_envs=64, total_steps=512
    )
    state, keys = jaxac.init(agent, KEY), jax.random.split(KEY, 200)
    returns = jax.vmap(lambda key: jaxac.evaluate(agent, state, key, 5).returns)(keys)
    assert returns.mean() == pytest.approx(31.5, abs=2)


def test_actions_have_one_scale_and_stay_inside_each_environments_bounds():
    agent = jaxac.ppo("Pendulum-v1", env_params={"max_torque": np.float32([0.5, 3])})
    env, params = agent.env, agent.env_params
    action = env.to_action(jnp.ones(1), params)
    states = [env.step(KEY, env.reset(KEY, params, i).state, action, params).state for i in (0, 1)]
    assert [state.inner.last_u for state in states] == [0.5, 3]


def test_replace_adds_keeps_and_drops_rows():
    agent = tiny().replace(env_params={"reward": REWARDS})
    kept = agent.replace(env_params={"terminate_at": 2}, randomize=scaled_reward)
    assert (kept.env.by_row, kept.env.drawn) == (("reward",), ("reward",))
    assert_same_bits(kept.env_params.reward, REWARDS)
    assert kept.replace(env_params={"reward": 1.0}, randomize=None).env == tiny().env
    assert jaxac.ppo(PROBE, env_params={"reward": np.ones(5)}).num_envs == 15


class Task(NamedTuple):
    goal: np.ndarray = np.zeros(2, np.float32)
    episode_length: int = 3


REACH = jaxac.envs.from_functions(
    lambda key, task: (task.goal, 0),
    lambda key, time, action, task: (task.goal, time + 1, 0, time + 1 >= task.episode_length),
    2,
    params=Task(),
    max_steps_in_episode=5,
)


def test_randomize_gets_the_users_own_kind_of_parameters_and_keeps_the_time_limit():
    def draw(key, task):
        return task._replace(goal=task.goal + jax.random.normal(key, (2,)))

    agent = tiny(REACH, env_params={"max_steps_in_episode": 9}, randomize=draw)
    assert (agent.env.drawn, agent.env.time_limit(agent.env_params)) == (("goal",), 9)


def test_a_drawn_limit_of_any_name_leaves_the_longest_episode_unknown():
    with pytest.raises(ValueError, match="give max_episode_steps"):
        jaxac.reinforce(
            REACH, randomize=lambda key, _: {"episode_length": jax.random.randint(key, (), 1, 9)}
        )


def test_nested_lists_are_rows_in_the_dtype_of_the_default():
    agent = tiny(REACH, env_params={"goal": [[1, 2], [3, 4]]})
    assert (agent.env.by_row, agent.env.observations.shape) == (("goal",), (2,))
    assert agent.env_params["goal"].dtype == np.float32


def test_check_env_takes_rows():
    jaxac.check_env(PROBE, {"reward": REWARDS}, steps=6)


def test_a_sweep_over_rows_can_be_loaded(tmp_path):
    agent = jaxac.a2c(PROBE, network="linear", num_envs=4, total_steps=32)
    worlds = [{"reward": REWARDS}, {"reward": -REWARDS}]
    jaxac.sweep(agent, KEY, seeds=1, env_params=worlds, run_dir=tmp_path / "a", progress=False)
    loaded, _ = jaxac.load_sweep(tmp_path / "a", PROBE).pick(env_params=worlds[1])
    assert_same_bits(loaded.env_params.reward, -REWARDS)


def test_a_run_on_two_devices_keeps_its_rows_in_a_run_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(
        jaxac.agents.on_policy.OnPolicy, "useful_shards", lambda _, found: len(found)
    )
    agent = jaxac.a2c(
        "CartPole-v1",
        env_params={"max_steps_in_episode": np.array([1, 1, 2, 2])},
        randomize=lambda key, params: params.replace(length=jax.random.uniform(key, minval=0.4)),
        network="linear",
        num_envs=4,
        total_steps=64,
    )
    _, metrics = jaxac.fit(agent, KEY, run_dir=tmp_path / "run", progress=False)
    np.testing.assert_allclose(metrics["episode_length"], 4 / 3, rtol=1e-6)
    with pytest.raises(jaxac.RunFolderError, match="pass it as randomize="):
        jaxac.load(tmp_path / "run")
    loaded, _ = jaxac.load(tmp_path / "run", randomize=agent.randomize)
    assert loaded.env == agent.env
    assert_same_bits(loaded.env_params, agent.env_params)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env_params": {"reward": np.ones(3)}}, "num_envs=4 must be a multiple of 3"),
        ({"env_params": {"reward": REWARDS, "terminate_at": np.ones(2)}}, "equally many rows"),
        ({"randomize": lambda key, params: {"rewards": 1}}, "did you mean 'reward'"),
        ({"randomize": lambda key, params: {"reward": jnp.ones(4)}}, "one episode of one env"),
        ({"randomize": lambda key, params: params}, "changes no entry"),
        ({"randomize": lambda key, params: {"reward": np.random.rand()}}, "does not use its key"),
        ({"env_params": {"reward": [1, 2]}}, "for each environment, give an array"),
        ({"randomize": lambda key, params: None}, "not None"),
        ({"randomize": {"reward": (0, 1)}}, "must be a function"),
    ],
)
def test_variation_that_cannot_work_is_refused(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tiny(**settings)
