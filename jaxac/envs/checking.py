"""Plays an environment at random, and reports what would break training."""

import functools
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxac import checks
from jaxac.envs import masks, observations, varied
from jaxac.envs.adapter import Adapter
from jaxac.envs.contract import Env, Start, Timestep
from jaxac.envs.declared import Range
from jaxac.envs.spaces import MASK, Box, MultiDiscrete, blank_sample
from jaxac.envs.time_limit import LIMIT
from jaxac.tracing import depends_on_first
from jaxac.types import Array, Key, PyTree

_NUM_ENVS = 16
# Starts a finding that does not break training.
_NOTE = "note: "


def check_env(env: Any, env_params: PyTree = None, *, steps: int = 2000) -> None:
    """Raises an error that lists what is wrong with `env`, and warns of what only may be.

    It takes whatever an agent takes, and plays `steps` random legal actions in each of 16 copies.
    """
    steps = checks.count("steps", steps)
    env, params = varied.first(*varied.make(env, env_params, None))
    found = [*_impurities(env, params), *_findings_in_play(env, params, steps)]
    if env.dynamics.caveat:
        found.append(_NOTE + env.dynamics.caveat)
    for note in (text.removeprefix(_NOTE) for text in found if text.startswith(_NOTE)):
        warnings.warn(f"{env.name}: {note}", stacklevel=2)
    if faults := [text for text in found if not text.startswith(_NOTE)]:
        raise ValueError("\n- ".join([f"{env.name} breaks the contract:", *faults]))


def random_action(env: Env, obs: PyTree, key: Key, params: PyTree) -> PyTree:
    """Uniform over the legal actions."""
    if isinstance(env.actions, Box):
        sample = jax.random.uniform(key, (env.actions.size,), minval=-1, maxval=1)
    else:
        sample = jax.random.categorical(key, jnp.where(_legal(env, obs), 0.0, -jnp.inf))
    return env.to_action(sample, params)


def _legal(env: Env, obs: PyTree) -> Array:
    actions, allowed = env.actions, masks.allowed(env, obs)
    exists = actions.exists if isinstance(actions, MultiDiscrete) else np.ones(actions.size, bool)
    return jnp.asarray(exists) if allowed is None else allowed


def _impurities(env: Adapter, params: PyTree) -> Iterator[str]:
    key = jax.random.key(0)
    start = jax.eval_shape(env.reset, key, params)

    def step(key: Key, state: PyTree) -> Timestep:
        return env.step(key, state, env.to_action(blank_sample(env.actions), params), params)

    calls: list[tuple[str, Callable[..., Any], tuple[Any, ...]]] = [
        ("reset", lambda key: env.reset(key, params), (key,)),
        ("step", step, (key, start.state)),
    ]
    for name, function, args in calls:
        # A new function each time, since JAX would remember the first trace.
        first, second = (jax.make_jaxpr(functools.partial(function))(*args) for _ in range(2))
        if _fingerprint(first) != _fingerprint(second):
            yield (
                f"{name} gives other results for the same arguments, but compiled code runs its "
                "Python only once. Draw from the key, not from np.random or random, and keep what "
                "changes in the state."
            )
        elif "random_bits" in str(first) and not _depends_on_key(function, *args):
            yield f"{name} draws random numbers, but not from its key, so they are always the same"


def _fingerprint(traced: Any) -> Any:
    """Its operations with their numbers, but not the functions in them, which are made anew."""

    def bits(x: Any) -> bytes:
        return np.asarray(jax.random.key_data(x) if checks.is_key(x) else x).tobytes()

    operands = [x for equation in traced.eqns for x in equation.invars] + traced.jaxpr.outvars
    numbers = [*traced.consts, *(x.val for x in operands if hasattr(x, "val"))]
    return [equation.primitive for equation in traced.eqns], list(map(bits, numbers))


def _depends_on_key(function: Callable[..., Any], key: Key, *rest: PyTree) -> bool:
    """Or on one in the state."""
    has_own = any(checks.is_key(x) or x.dtype == np.uint32 for x in jax.tree.leaves(rest))
    return has_own or depends_on_first(function, key, *rest)


def _findings_in_play(env: Adapter, params: PyTree, steps: int) -> Iterator[str]:
    ranges = observations.declared_ranges(env.dynamics, params)

    def advance(carry: tuple[Start, Array], key: Key) -> PyTree:
        now, length = carry
        action_key, step_key, reset_key = jax.random.split(key, 3)
        action = random_action(env, now.obs, action_key, params)
        result = env.step(step_key, now.state, action, params)
        fresh = result.restart or env.reset(reset_key, params)
        signs = {
            "the reward is NaN or infinite": ~jnp.isfinite(result.reward),
            **_signs(ranges, now.obs, "reset", length == 0),
            # Nothing reads the observation after a termination.
            **_signs(ranges, result.obs, "step", ~result.terminated),
        }
        if not isinstance(env.actions, Box):
            signs[f"{MASK} allows no action"] = ~_legal(env, now.obs).any(-1).all()
        then = jax.tree.map(
            functools.partial(jax.lax.select, result.done), fresh, Start(*result[:2])
        )
        return (then, (length + 1) * ~result.done), (signs, length + 1, result.done)

    def play(key: Key) -> PyTree:
        keys = jax.random.split(key, steps + 1)
        return jax.lax.scan(advance, (env.reset(keys[0], params), jnp.int32(0)), keys[1:])[1]

    keys = jax.random.split(jax.random.key(0), _NUM_ENVS)
    try:
        signs, lengths, done = jax.device_get(jax.jit(jax.vmap(play, out_axes=1))(keys))
    except NotImplementedError as error:
        yield f"it cannot run under jax.vmap. JAX says: {error}"
        return
    for text, is_seen in signs.items():
        if is_seen.any():
            yield f"{text}, first seen at step {lengths[is_seen][0]} of an episode"
    yield from _episode_findings(env.time_limit(params), int(lengths.max()), done.any())


def _signs(ranges: dict[str, Range], obs: PyTree, origin: str, counts: Array) -> dict[str, Array]:
    signs = {}
    for path, x in jax.tree.leaves_with_path(obs):
        entry = jax.tree_util.keystr(path)
        name = f"observation{entry} from {origin}"
        signs[f"{name} is NaN or infinite"] = ~jnp.isfinite(x).all()
        if part := ranges.get(entry):
            low, high = (np.asarray(bound, np.float32) for bound in (part.low, part.high))
            is_outside = ((x.reshape(part.shape) < low) | (x.reshape(part.shape) > high)).any()
            # A category out of range has no one-hot code, but a number is still read.
            text = f"{name} leaves its declared space, {low.min():g} to {high.max():g}"
            signs[text if part.is_categorical else _NOTE + text] = is_outside
    return {text: counts & sign for text, sign in signs.items()}


def _episode_findings(limit: float | None, longest: int, has_ended: bool) -> Iterator[str]:
    if limit is not None and longest > math.ceil(limit):
        yield (
            f"an episode ran for {longest} steps, past its {LIMIT} of {limit:g}. Does each step "
            "add 1 to state.time?"
        )
    elif limit is None and not has_ended:
        yield f"no episode ended in {longest} steps, so evaluation may never end; set a time limit"
    elif limit == 1:
        yield f"{_NOTE}every episode lasts one step, since {LIMIT} is 1, as is gymnax's default"
