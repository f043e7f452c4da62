"""Each adapter against its real package. All but Snake's need `pytest -m suites`."""

import importlib
import sys
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxac
from jaxac import cli, envs
from jaxac.envs import suites
from jaxac.envs.spaces import Discrete, MultiDiscrete, blank_sample
from tests.envs.playing import play
from tests.probes import assert_same_bits, next_batch, tiny

KEY = jax.random.key(0)
slow = pytest.mark.suites


def package(name):
    return pytest.importorskip(suites.PACKAGES[name.partition("/")[0]])


class Case(NamedTuple):
    """From the suite's own state: whether the task is over, and what can be seen of it."""

    limit: int
    is_over: Callable
    view: Callable
    policy: Callable | None = None


def is_dead(state):
    from craftax.craftax_classic.constants import BlockType

    return (state.player_health <= 0) | (state.map[*state.player_position] == BlockType.LAVA.value)


def is_stuck(state):
    board = state._board.reshape(4, 4)
    return (board > 0).all() & (jnp.diff(board, axis=0) != 0).all() & (jnp.diff(board) != 0).all()


CASES = {
    "brax/inverted_pendulum": Case(
        6,
        lambda state: jnp.abs(state.pipeline_state.q[1]) > 0.2,
        lambda _, state: jnp.concatenate([state.pipeline_state.q, state.pipeline_state.qd]),
    ),
    # It terminates only if the simulation blows up, so some actions make it.
    "playground/CartpoleBalance": Case(
        6,
        lambda state: jnp.isnan(state.data.qvel).any(),
        lambda env, state: env._get_obs(state.data, {}),
        lambda obs: jnp.where(obs[:1] > 0, jnp.nan, 0.0),
    ),
    "craftax/Craftax-Classic-Symbolic-v1": Case(150, is_dead, lambda env, s: env.get_obs(s)),
    "jumanji/Snake-v1": Case(
        6,
        lambda state: state.head_position.row < 0,
        lambda env, state: env._state_to_observation(state)._asdict(),
        lambda obs: 0,
    ),
    "navix/Navix-Empty-Random-5x5-v0": Case(
        20,
        lambda timestep: timestep.reward > 0,
        lambda env, timestep: env.observation_fn(timestep.state),
    ),
    "pgx/2048": Case(
        120,
        is_stuck,
        lambda env, state: {"board": env.observe(state), "action_mask": state.legal_action_mask},
    ),
    "xminigrid/MiniGrid-EmptyRandom-5x5": Case(
        20,
        lambda timestep: (timestep.state.agent.position == 3).all(),
        lambda _, timestep: sys.modules["xminigrid.environment"].transparent_field_of_view(
            timestep.state.grid, timestep.state.agent, 7, 7
        ),
    ),
}


@pytest.mark.parametrize(
    "name", [name if "Snake" in name else pytest.param(name, marks=slow) for name in CASES]
)
def test_both_ends_are_told_apart_with_final_observations_and_fresh_starts(name):
    package(name)
    env, case = envs.make(name), CASES[name]
    params = env.params({"max_steps_in_episode": case.limit})
    now, _, result = play(env, params, 3 * case.limit, num_envs=8, policy=case.policy)
    assert result.restart is None
    assert env.time_limit(params) == case.limit

    def judged(state):
        return case.is_over(state), case.view(env.source, state)

    is_over, view = jax.jit(jax.vmap(jax.vmap(judged)))(result.state.inner)
    done, steps = np.asarray(result.done), np.arange(3 * case.limit)
    is_first = np.pad(done[:, :-1], ((0, 0), (1, 0)), constant_values=True)
    length = steps + 1 - np.maximum.accumulate(is_first * steps, axis=1)
    assert is_over.any()
    assert (done & ~is_over).any()
    np.testing.assert_array_equal(result.terminated, is_over)
    np.testing.assert_array_equal(done, is_over | (length == case.limit))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), result.obs, view)

    seen = np.concatenate([np.reshape(x, (*done.shape, -1)) for x in jax.tree.leaves(now.obs)], -1)
    assert len(np.unique(seen[is_first], axis=0)) > len(done)


def test_ppo_never_takes_a_masked_action_on_snake():
    jumanji = package("jumanji")
    # On so small a board, most steps are beside a wall or the snake itself.
    snake = jumanji.make("Snake-v1", num_rows=3, num_cols=3, time_limit=50)
    agent = tiny(snake, network="mlp", num_envs=32, rollout_length=32, total_steps=4096)
    batch = jax.jit(next_batch)(agent, jaxac.train(agent, KEY)[0])
    mask = np.asarray(batch.obs["action_mask"])
    is_legal = np.take_along_axis(mask, np.asarray(batch.action)[..., None], -1)[..., 0]
    assert mask.mean() < 0.7
    np.testing.assert_array_equal(is_legal, mask.any(-1))


def test_a_name_may_be_spelled_loosely_and_is_made_once():
    package("jumanji")
    assert envs.make("Jumanji/snake") == envs.make("jumanji/Snake-v1")
    with pytest.raises(ValueError, match="did you mean 'jumanji/Snake-v1'"):
        envs.make("jumanji/Snake-v0")
    with pytest.raises(ValueError, match="unknown suite 'jumangi'; did you mean 'jumanji'"):
        envs.make("jumangi/Snake-v1")


@pytest.mark.parametrize(("suite", "module"), suites.PACKAGES.items())
def test_a_missing_extra_names_its_command(suite, module, monkeypatch):
    for loaded in [name for name in sys.modules if name.partition(".")[0] == module]:
        monkeypatch.delitem(sys.modules, loaded)
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, f"{suites.__name__}.{suite}", raising=False)
    with pytest.raises(ImportError, match=rf'pip install "jaxac\[{suite}\]"'):
        envs.make(f"{suite}/any")


@slow
@pytest.mark.parametrize("name", [*CASES, "xminigrid/XLand-MiniGrid-R1-9x9"])
def test_the_command_line_trains_a_run_that_loads_by_name(name, tmp_path, monkeypatch):
    package(name)
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")
    flags = "--num-envs 4 --rollout-length 8 --total-steps 64 --hidden 8 --episodes 2 --no-progress"
    words = ["train", "ppo", name.lower(), "--env-params", "max_steps_in_episode=5", *flags.split()]
    assert cli.main([*words, "--out", str(tmp_path)]) == 0
    agent, state = jaxac.load(tmp_path)
    assert agent.env == envs.make(name)
    assert jaxac.evaluate(agent, state, KEY, 2).lengths.max() <= 5


def playground_for_training(playground):
    env = playground.registry.load("CartpoleBalance", config_overrides={"impl": "jax"})
    return playground.wrapper.wrap_for_brax_training(env, episode_length=6, action_repeat=2)


def xminigrid_with_wrappers(xminigrid):
    wrappers = importlib.import_module("xminigrid.wrappers")
    env, params = xminigrid.make("MiniGrid-Empty-8x8", max_steps=3, view_size=5)
    return wrappers.DirectionObservationWrapper(wrappers.GymAutoResetWrapper(env)), params


OWN_OBJECTS = {
    "brax": lambda _: importlib.import_module("brax.envs").create("reacher", 3, batch_size=2),
    "playground": playground_for_training,
    "jumanji": lambda jumanji: importlib.import_module("jumanji.wrappers").AutoResetWrapper(
        jumanji.make("RubiksCube-v0", time_limit=3)
    ),
    "navix": lambda navix: navix.make("Navix-Empty-8x8-v0", max_steps=3),
    "xminigrid": xminigrid_with_wrappers,
}


@slow
@pytest.mark.parametrize("suite", OWN_OBJECTS)
def test_a_suites_own_object_keeps_its_time_limit_and_loses_its_resets(suite):
    env = envs.make(OWN_OBJECTS[suite](package(suite)))
    now, _, result = play(env, env.params(None), 6, num_envs=2)
    assert result.truncated.tolist() == [[False, False, True] * 2] * 2
    assert not result.terminated.any()
    # The last step is the same as one that has no limit to reach.
    state, key = jax.tree.map(lambda x: x[0, 2], now.state), KEY
    action = env.to_action(blank_sample(env.actions), env.params(None))
    steps = [env.step(key, state, action, env.params({"max_steps_in_episode": n})) for n in (3, 9)]
    assert [bool(step.done) for step in steps] == [True, False]
    assert_same_bits(steps[0].obs, steps[1].obs)


@slow
def test_craftax_takes_its_own_object_and_params():
    package("craftax")
    from craftax.craftax_env import make_craftax_env_from_name

    source = make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", auto_reset=True)
    agent = jaxac.ppo(
        source, env_params=source.default_params.replace(max_timesteps=7, cow_health=1)
    )
    assert (agent.env.time_limit(agent.env_params), agent.env_params["cow_health"]) == (7, 1)


@slow
@pytest.mark.filterwarnings("ignore:.*leaves its declared space")
@pytest.mark.parametrize(
    ("task", "kind", "size"),
    [("Tetris", Discrete, 40), ("Connector", MultiDiscrete, 50), ("Minesweeper", Discrete, 100)],
)
def test_a_legal_action_of_jumanjis_is_one_that_it_accepts(task, kind, size):
    """An illegal one ends these games at once, but for Connector, where nothing then moves."""
    package("jumanji")
    env = envs.make(f"jumanji/{task}")
    assert (type(env.actions), env.actions.size) == (kind, size)
    now, action, result = play(env, env.params(None), 2, num_envs=32)
    if task == "Tetris":
        assert not result.done.any()
    elif task == "Minesweeper":
        opened = (result.obs["board"] != now.obs["board"]).reshape(32, 2, -1)
        np.testing.assert_array_equal(opened.argmax(-1), action)
    else:
        assert (result.obs["grid"] != now.obs["grid"]).any((2, 3)).all()


@slow
def test_pgx_refuses_a_game_for_two():
    pgx = package("pgx")
    for source in ("pgx/tic_tac_toe", pgx.make("tic_tac_toe")):
        with pytest.raises(ValueError, match="has 2 players, and jaxac trains one"):
            envs.make(source)
