import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces

import jaxac
from tests.probes import Probe

RANDOM = np.random.default_rng(0)
# The others are checked with the suites, since each costs a compilation.
QUICK = ["CartPole-v1", "FrozenLake-misc"]
NAMES = [
    name if name in QUICK else pytest.param(name, marks=pytest.mark.suites)
    for name in gymnax.registered_envs
    if name != "MNISTBandit-bsuite"
]


@pytest.mark.filterwarnings("ignore:.*leaves its declared space")
@pytest.mark.parametrize("name", NAMES)
def test_gymnaxs_own_environments_pass(name):
    jaxac.check_env(name)


def test_every_fault_in_play_is_listed_with_its_entry_and_step():
    def observe(time):
        mask = jnp.full(2, time != 7)
        return {"speed": 1 / (time - 3.0), "room": time, "action_mask": mask}

    def step(key, time, action):
        return observe(time + 1), time + 1, jnp.sqrt(4.0 - time), False

    declared = {"room": spaces.Discrete(9), "speed": spaces.Box(-0.7, jnp.inf, ())}
    env = jaxac.envs.from_functions(
        lambda key: (observe(0), 0), step, 2, observations=declared, name="Mine"
    )
    with (
        pytest.warns(UserWarning, match="speed.* leaves its declared space, -0.7 to inf.* step 2"),
        pytest.raises(ValueError, match="Mine breaks the contract") as error,
    ):
        jaxac.check_env(env, steps=20)
    assert str(error.value).split("\n- ")[1:] == [
        "action_mask allows no action, first seen at step 8 of an episode",
        "observation['room'] from step leaves its declared space, 0 to 8, first seen at step 9 of "
        "an episode",
        "observation['speed'] from step is NaN or infinite, first seen at step 3 of an episode",
        "the reward is NaN or infinite, first seen at step 6 of an episode",
        "no episode ended in 20 steps, so evaluation may never end; set a time limit",
    ]


def on_host(x):
    return jax.pure_callback(np.sin, jax.ShapeDtypeStruct((), np.float32), x)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"reward": lambda *_: RANDOM.random()}, "step gives other results for the same arg"),
        (
            {"reset_env": lambda self, _, p: Probe.reset_env(self, jax.random.key(1), p)},
            "reset draws random numbers, but not from its key",
        ),
        (
            {"step_env": lambda self, _, state, *rest: (self.get_obs(state), state, 0, False, {})},
            "ran for 8 steps, past its max_steps_in_episode of 5",
        ),
        ({"reward": lambda _, state, *rest: on_host(state.x)}, "cannot run under jax.vmap"),
    ],
)
def test_a_fault_of_the_code_is_named(methods, message):
    with pytest.raises(ValueError, match=message):
        jaxac.check_env(type("Mine", (Probe,), methods)(), steps=8)
