"""Who is named when a run meets a NaN."""

import jax
import jax.numpy as jnp
import pytest
from gymnax.environments import spaces

import jaxac
from jaxac import faults
from jaxac.rollout import Rollout
from tests.probes import tiny

KEY = jax.random.key(0)
NEVER = 10**6


def reset(key):
    return jnp.zeros(1), {"x": jnp.zeros(1), "time": 0}


def step(key, state, action, params):
    """A NaN in the action reaches the observation and the reward."""
    x, time = state["x"] / 2 + action, state["time"] + 1
    obs = jnp.where(time == params["bad_obs"], jnp.nan, x)
    reward = jnp.where(time == params["bad_reward"], jnp.inf, -jnp.square(x).sum())
    return obs, {"x": x, "time": time}, reward, time == params["end"]


ENV = jaxac.envs.from_functions(
    reset,
    step,
    spaces.Box(-1, 1, (1,)),
    params=dict.fromkeys(["bad_obs", "bad_reward", "end"], NEVER),
)


def test_fit_names_the_environment_only_when_it_is_the_cause():
    agent = tiny(ENV, jaxac.a2c)
    for name, what in [("bad_obs", "observation"), ("bad_reward", "reward")]:
        message = f"update 5: the environment gave a NaN or an infinite {what}"
        with pytest.raises(jaxac.DivergenceError, match=message) as error:
            jaxac.fit(agent.replace(env_params={name: 40}), KEY, progress=False)
        assert "learning rate" not in str(error.value)
    with pytest.raises(jaxac.DivergenceError, match="Lower the learning rates") as error:
        jaxac.fit(agent.replace(learning_rate=1e30), KEY, progress=False)
    assert "environment" not in str(error.value)
    # Simulators end an episode when they blow up, and nothing reads that last observation.
    jaxac.fit(agent.replace(env_params={"bad_obs": 9, "end": 9}), KEY, progress=False)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({}, None),
        ({"action": 1}, None),
        ({"action": 1, "reward": 1, "next_obs": 1, "obs": 2}, faults.LEARNING),
        ({"obs": 1, "action": 1, "reward": 1}, faults.OBSERVATION),
        ({"reward": 0, "action": 1}, faults.REWARD),
        ({"next_obs": 2}, faults.OBSERVATION),
        ({"reward": 3}, None),
    ],
)
@pytest.mark.parametrize("fault", [jnp.nan, -jnp.inf])
def test_the_earliest_fault_in_a_live_step_is_the_cause(bad, cause, fault):
    def series(name, *shape):
        sound = jnp.full((4, 2, *shape), 3e38 if "obs" in name else 0.0)  # a sum would overflow
        return sound.at[bad.get(name, 9), 1].set(fault, mode="drop")

    never, live = jnp.zeros((4, 2), bool), jnp.arange(8).reshape(4, 2) < 6
    obs, next_obs = ({"x": series(name, 3)} for name in ("obs", "next_obs"))
    batch = Rollout(obs, None, series("action", 1), series("reward"), next_obs, never, never, live)
    assert jax.jit(faults.in_rollout)(batch).tolist() == [kind == cause for kind in range(3)]
