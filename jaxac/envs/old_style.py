"""Environments from before gymnax 1.0, whose one `done` flag also covers the time limit.

To tell the two ends apart, each step is also taken with the limit out of reach. If the episode
then goes on, it was truncated, and that step's observation is the final one. Rewards, states and
ends always come from the real step.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxac.envs import observations, spaces, time_limit
from jaxac.envs.adapter import Adapter
from jaxac.envs.contract import Start, Timestep
from jaxac.envs.dynamics import Dynamics
from jaxac.envs.gymnax_style import GymnaxStyle, has_old_ends
from jaxac.envs.params import changed, entries, traced_entries
from jaxac.envs.time_limit import LIMIT, LIMITS, Timed
from jaxac.types import Array, Key, PyTree

# What published code calls the final observation in `info`.
_FINAL_OBSERVATIONS = "final_observation", "final_obs", "terminal_observation"
# A trial has room for two episodes, even if the limit is passed by one.
_TRIAL_LIMIT, _TRIAL_STEPS, _TRIAL_ENVS = 3, 8, 8


class Habits(NamedTuple):
    """What a short trial shows."""

    limit: str | None  # the entry of the parameters, if it can change without the agent seeing it
    overshoot: int | None  # by how many steps episodes outlast that limit
    final_observation: str | None  # the entry of `info`, if it is a true copy
    restarts: bool  # whether the step goes on to a fresh episode by itself


class OldStyle(Dynamics):
    def __init__(self, inner: GymnaxStyle, params: PyTree) -> None:
        """`params` are whole, and not traced."""
        self.inner, self.env = inner, Adapter.of(inner, params)
        self.source, self.name, self.finite_horizon = inner.source, inner.name, inner.finite_horizon
        self.variant = self.habits = _habits(self.env, params)
        if self.habits.limit is None and self.habits.final_observation is None:
            self.caveat = (
                "its `done` may include a time limit, which then counts as a termination unless "
                '`info` marks it. To bootstrap there, give info["truncated"] and '
                f'info["final_observation"], or keep the limit in env_params.{LIMIT}'
            )

    def reset(self, key: Key, params: PyTree) -> tuple[PyTree, PyTree]:
        obs, state = self.inner.reset(key, params)
        return obs, Timed(state, jnp.int32(0))

    def step(self, key: Key, state: Timed, action: PyTree, params: PyTree) -> Timestep:
        habits = self.habits
        real, unlimited = _both_steps(self.env, habits.limit, key, state.inner, action, params)
        terminated = real.terminated | (real.done & unlimited.terminated)
        if has_old_ends(self.source) or "terminated" not in real.info:
            # A reward that changes with the limit makes the limit part of the task.
            terminated &= unlimited.terminated | (real.reward != unlimited.reward)

        final = jax.tree.map(functools.partial(jnp.where, unlimited.done), real.obs, unlimited.obs)
        is_final = ~unlimited.done | _has_gone_on(state, real.state)
        if habits.final_observation:
            given = observations.as_arrays(real.info[habits.final_observation])
            final = jax.tree.map(lambda x, like: x.astype(like.dtype), given, final)
        elif real.restart is None:
            terminated |= real.done & ~is_final

        time = state.time + 1
        restart = Start(real.obs, real.state) if habits.restarts else real.restart
        return real._replace(
            obs=jax.tree.map(functools.partial(jnp.where, real.done), final, real.obs),
            state=Timed(real.state, time),
            terminated=terminated,
            truncated=real.done & ~terminated,
            restart=restart and Start(restart.obs, Timed(restart.state, time * ~real.done)),
        )

    def action_space(self, params: PyTree) -> Any:
        return self.inner.action_space(params)

    def observation_space(self, params: PyTree) -> Any:
        return self.inner.observation_space(params)

    def whole_params(self, given: PyTree, current: PyTree = None) -> PyTree:
        return self.inner.whole_params(given, current)

    def time_limit(self, params: PyTree) -> float | None:
        if self.habits.overshoot is None:
            return self.inner.time_limit(params)
        limit = time_limit.known(_limit_in(params)[1])
        return limit and limit + self.habits.overshoot

    def draw(self, state: Timed, params: PyTree) -> Any:
        return self.inner.draw(state.inner, params)


def _both_steps(
    env: Adapter, limit: str | None, key: Key, state: PyTree, action: PyTree, params: PyTree
) -> tuple[Timestep, Timestep]:
    """The real step, and the one with the limit out of reach. Without `limit` they are one."""
    step = functools.partial(env.step, key, state, action)
    if limit is None:
        return (step(params),) * 2
    return time_limit.with_and_without(
        lambda steps: step(changed(params, {limit: steps})), _limit_in(params)[1]
    )


def _limit_in(params: PyTree) -> tuple[str | None, Any]:
    known = entries(params) or {}
    name = next((name for name in LIMITS if known.get(name) is not None), None)
    return name, known.get(name or "")


def _has_gone_on(before: Timed, after: PyTree) -> Array:
    """Whether the state's own clocks all ticked, which shows that the step did not reset."""
    pairs = zip(jax.tree.leaves(before.inner), jax.tree.leaves(after), strict=True)
    numbers = [(a, b) for a, b in pairs if a.shape == () and jnp.issubdtype(a.dtype, jnp.number)]
    old, new = jnp.array(numbers, jnp.float32).reshape(-1, 2).T
    is_clock = old == before.time
    return is_clock.any() & (~is_clock | (new == old + 1)).all()


def _habits(env: Adapter, params: PyTree) -> Habits:
    limit, _ = _limit_in(params)
    try:
        has_one_start, real, unlimited = _trial(env, limit, params)
    except (TypeError, ValueError):
        if limit is None or limit in traced_entries(params):
            raise
        # A static limit may set the shapes of arrays.
        limit = None
        has_one_start, real, unlimited = _trial(env, limit, params)

    is_early = np.cumsum(real.done, 1) == 0
    is_same = _same(real.obs, unlimited.obs)
    copies = (
        name
        for name in _FINAL_OBSERVATIONS
        if name in real.info and _same(real.obs, real.info[name])[is_early].all()
    )
    habits = Habits(limit if is_same[is_early].all() else None, None, next(copies, None), False)

    # The episodes that the limit, and nothing else, has ended.
    at, rows = real.done.argmax(1), np.arange(_TRIAL_ENVS)
    were_cut = (real.done & ~unlimited.done)[rows, at]
    if not were_cut.any():
        return habits
    length = int(at[were_cut][0]) + 1
    is_repeated = (real.done == (np.arange(1, _TRIAL_STEPS + 1) % length == 0)).all(1)
    has_restarted = were_cut & is_repeated & ~is_same[rows, at]
    next_start = jax.tree.map(lambda x: np.roll(x, -length, 1), real.obs)
    is_fresh = ~_same(real.obs, next_start)[rows, at] | has_one_start
    restarts = bool((has_restarted & is_fresh).any())
    return habits._replace(overshoot=length - _TRIAL_LIMIT, restarts=restarts)


def _trial(env: Adapter, limit: str | None, params: PyTree) -> tuple[Any, Timestep, Timestep]:
    """Whether all starts are alike, and both kinds of step by environment and time."""
    params = env.params(params if limit is None else changed(params, {limit: _TRIAL_LIMIT}))

    def play(key: Key, params: PyTree) -> PyTree:
        keys = jax.random.split(key, _TRIAL_STEPS + 1)
        action = env.to_action(spaces.blank_sample(env.actions), params)

        def step(state: PyTree, key: Key) -> PyTree:
            both = _both_steps(env, limit, key, state, action, params)
            return both[0].state, [result._replace(state=None, restart=None) for result in both]

        start = env.reset(keys[0], params).state
        return start, jax.lax.scan(step, start, keys[1:])[1]

    def trial(params: PyTree) -> PyTree:
        keys = jax.random.split(jax.random.key(0), _TRIAL_ENVS)
        starts, steps = jax.vmap(play, (0, None))(keys, params)
        return jnp.array([(x == x[0]).all() for x in jax.tree.leaves(starts)]).all(), *steps

    # Compiled ahead of time, it runs at once even if the agent is made inside a trace.
    return jax.device_get(jax.jit(trial).lower(params).compile()(params))


def _same(obs: PyTree, other: PyTree) -> np.ndarray:
    """By environment and time."""
    other = spaces.plain(other)
    same = np.full(
        (_TRIAL_ENVS, _TRIAL_STEPS), jax.tree.map(np.shape, obs) == jax.tree.map(np.shape, other)
    )
    if same.any():
        for a, b in zip(jax.tree.leaves(obs), jax.tree.leaves(other), strict=True):
            same &= np.isclose(a, b, equal_nan=True).reshape(*same.shape, -1).all(-1)
    return same
