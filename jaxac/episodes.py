"""Plays a batch of whole episodes, one in each environment, and keeps their transitions."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxac import faults, rollout
from jaxac.envs import Env, Start
from jaxac.parallel import varying_like, where, zeros_unless
from jaxac.types import Array, Key, Metrics, PyTree

LONGEST_EPISODE = 100_000
# Steps are skipped a stretch at a time, so a distant time limit costs short episodes little.
STRETCH = 32


class _Playing(NamedTuple):
    now: Start
    carry: PyTree
    live: Array


def required_limit(env: Env, params: PyTree) -> int:
    limit = _known_limit(env, params)
    if limit is None:
        raise ValueError(
            f"whole episodes need a limit on their length, and {env.name} has no untraced "
            f"max_steps_in_episode of {LONGEST_EPISODE} or less. Set one in env_params, or give "
            "max_episode_steps if every episode ends by then."
        )
    return limit


def check_room(env: Env, params: PyTree, max_steps: int) -> None:
    if max_steps > LONGEST_EPISODE:
        raise ValueError(f"max_episode_steps must be at most {LONGEST_EPISODE}, not {max_steps}")
    if max_steps < (limit := _known_limit(env, params) or 0):
        raise ValueError(
            f"max_episode_steps={max_steps} has no room for the time limit, {limit}. Raise it, or "
            "lower max_steps_in_episode in env_params."
        )


def _known_limit(env: Env, params: PyTree) -> int | None:
    limit = env.time_limit(params)
    return None if limit is None or limit > LONGEST_EPISODE else math.ceil(limit)


def buffer_length(max_steps: int) -> int:
    stretch = min(max_steps, STRETCH)
    return math.ceil(max_steps / stretch) * stretch


def play(
    env: Env,
    params: PyTree,
    policy: rollout.Policy,
    key: Key,
    num_episodes: int,
    max_steps: int,
    info_metrics: tuple[str, ...] = (),
    carry: PyTree = None,
) -> tuple[rollout.Rollout, rollout.Episodes]:
    """Steps until every episode has ended. After an episode's end, its rows are not `live`.

    An episode that outlasts the buffer gets NaN rewards: it is never quietly cut short.
    """
    stretch = min(max_steps, STRETCH)
    keys = jax.random.split(key, 1 + buffer_length(max_steps) // stretch)
    envs = rollout.start(env, params, keys[0], num_episodes)

    def step(playing: _Playing, randomness: tuple[Array, Key]) -> tuple[_Playing, PyTree]:
        now, carry, live = playing
        transition, result = rollout.step(env, params, policy, now, carry, *randomness)
        transition = transition._replace(
            reward=jnp.where(live, result.reward, 0.0),
            terminated=result.terminated & live,
            truncated=result.truncated & live,
            live=live,
        )
        # An ended episode stays in its last valid state, where further steps are harmless.
        live &= ~result.done
        now = where(live, Start(result.obs, result.state), now)
        playing = _Playing(now, transition.next_carry, live)
        return playing, (transition, rollout.entries(result, info_metrics))

    def play_stretch(playing: _Playing, key: Key) -> tuple[_Playing, PyTree]:
        _, randomness = rollout.draw(env, key, envs.identity, stretch)
        return _scan_while_live(step, playing, randomness)

    # The policy's parameters may differ between devices when nothing else does.
    first = _Playing(envs.now, carry, jnp.ones(num_episodes, bool))
    first = varying_like(first, key, params, policy(envs.now.obs, carry))
    last, stretches = _scan_while_live(play_stretch, first, keys[1:])
    batch, info = rollout.as_rows(stretches)
    found = faults.in_rollout(batch)
    batch = batch._replace(reward=jnp.where(last.live, jnp.nan, batch.reward))
    totals: Metrics = {
        "episode_return": batch.reward.sum(),
        "episode_length": batch.live.sum(dtype=jnp.float32),
        **rollout.totals_at_ends(batch, info),
    }
    return batch, rollout.Episodes(jnp.float32(num_episodes), totals, found)


def _scan_while_live(
    body: Callable[[_Playing, PyTree], tuple[_Playing, PyTree]], first: _Playing, inputs: PyTree
) -> tuple[_Playing, PyTree]:
    """Unlike a `while_loop`, this stacks its outputs and has a reverse-mode derivative."""
    return jax.lax.scan(lambda old, x: zeros_unless(old.live, body, old, x), first, inputs)
