"""A replay buffer on the device, which holds each observation once and gives n-step returns.

A step's next observation is the following row of a ring. Only an episode that a time limit cut
short needs one more, its final observation, and those go to a second and smaller ring.
"""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxac.envs.spaces import Simple, Space, as_tree
from jaxac.rollout import Rollout
from jaxac.types import Array, Key, PyTree, Scalar

# How a step ended. Any number above these is the row of its final observation.
_GOES_ON, _TERMINATED = -1, -2


class Transitions(NamedTuple):
    """The target of Q(obs, action) is reward + discount · V(next_obs)."""

    obs: PyTree
    action: Array  # as float32
    reward: Array  # Σ_{k<m} γ^k r_k, over m ≤ n steps
    discount: Array  # γ^m, or 0 if the task ended; `next_obs` then has no meaning
    next_obs: PyTree


class Replay(NamedTuple):
    """Arrays have the leading axes row and environment."""

    obs: PyTree  # the ring of final observations, then the ring of steps
    steps: Array  # reward, ending and action, side by side so that one gather reads them
    head: Array  # the next row of steps to write, which meanwhile holds the newest next observation
    written: Array  # steps of each environment so far, modulo 2³²
    final_head: Array  # for each environment, the next row of final observations to write
    final_written: Array  # what `written` was just after each final observation
    size: Array  # how many of the newest rows can be sampled

    @classmethod
    def empty(
        cls,
        observations: Space,
        actions: Simple,
        num_envs: int,
        capacity: int,
        rollout_length: int,
        min_time_limit: int,
    ) -> Self:
        """Room for `capacity` steps of each environment, added `rollout_length` at a time."""
        finals = max(math.ceil(capacity / min_time_limit), rollout_length) + 1
        rows = capacity + 1
        return cls(
            obs=jax.tree.map(
                lambda part: jnp.zeros((finals + rows, num_envs, *part.shape), part.dtype),
                as_tree(observations),
            ),
            steps=jnp.zeros((rows, num_envs, 2 + math.prod(actions.shape)), jnp.float32),
            head=jnp.int32(0),
            written=jnp.uint32(0),
            final_head=jnp.zeros(num_envs, jnp.int32),
            final_written=jnp.zeros((finals, num_envs), jnp.uint32),
            size=jnp.int32(0),
        )

    @property
    def can_number_rows(self) -> bool:
        """Rows are numbered in int32, and those of final observations in float32 too."""
        return len(self.steps) <= 2**30 and len(self.final_written) <= 2**24

    def add(self, batch: Rollout, terminated: Array) -> "Replay":
        """Overwrites the oldest steps. Nothing is read before it is written, or XLA would copy."""
        length, num_envs = terminated.shape
        rows, finals = len(self.steps), len(self.final_written)
        time, env = jnp.arange(length, dtype=jnp.int32), jnp.arange(num_envs, dtype=jnp.int32)
        row, head = (self.head + time) % rows, (self.head + length) % rows
        written = self.written + length

        is_cut = batch.truncated & ~terminated
        cuts = jnp.cumsum(is_cut, 0, jnp.int32)
        final_head = (self.final_head + cuts[-1]) % finals
        final_row = (self.final_head + cuts - 1) % finals
        # Writes to a row past the end are dropped.
        nowhere = finals + rows
        next_row = jnp.where(time == length - 1, finals + head, nowhere)[:, None]

        def write(ring: Array, obs: Array, next_obs: Array) -> Array:
            ring = ring.at[finals + row].set(obs, unique_indices=True)
            return ring.at[jnp.where(is_cut, final_row, next_row), env].set(next_obs, mode="drop")

        obs = jax.tree.map(write, self.obs, batch.obs, batch.next_obs)
        final_written = self.final_written.at[jnp.where(is_cut, final_row, nowhere), env].set(
            (self.written + time.astype(jnp.uint32) + 1)[:, None], mode="drop"
        )

        ending = jnp.where(is_cut, final_row, jnp.where(terminated, _TERMINATED, _GOES_ON))
        columns = [x.reshape(length, num_envs, -1) for x in (batch.reward, ending, batch.action)]
        steps = self.steps.at[row].set(
            jnp.concatenate(columns, -1, dtype=jnp.float32), unique_indices=True
        )

        # Steps are given up as their final observation comes next in line to be overwritten.
        intact = (written - final_written[final_head, env]).min()
        size = jnp.clip(intact, length, rows - 1).astype(jnp.int32)
        return Replay(obs, steps, head, written, final_head, final_written, size)

    def sample(self, key: Key, shape: tuple[int, ...], n_steps: int, gamma: Scalar) -> Transitions:
        """Independent and uniform draws. A return stops at an episode's end or the newest step."""
        rows, num_envs, _ = self.steps.shape
        finals = len(self.final_written)
        age, env = jax.random.bits(key, (2, *shape), jnp.uint32)
        age = (age % self.size.astype(jnp.uint32)).astype(jnp.int32)
        env = (env % num_envs).astype(jnp.int32)
        first = (self.head - 1 - age) % rows

        ahead = jnp.arange(n_steps, dtype=jnp.int32)
        steps = _read(self.steps, (first[..., None] + ahead) % rows, env[..., None])
        rewards, endings = steps[..., 0], steps[..., 1].astype(jnp.int32)
        stops = (endings != _GOES_ON) | (ahead == age[..., None])
        last = jnp.where(stops, ahead, n_steps - 1).min(-1, keepdims=True)

        def at_last(x: Array) -> Array:
            return jnp.where(ahead == last, x, 0).sum(-1, x.dtype)

        weights = jnp.cumprod(jnp.where(ahead > 0, gamma, jnp.float32(1)))
        ending = at_last(endings)
        next_row = jnp.where(ending >= 0, ending, finals + (first + last[..., 0] + 1) % rows)
        return Transitions(
            obs=_read(self.obs, finals + first, env),
            action=steps[..., 0, 2:],
            reward=jnp.where(ahead <= last, weights * rewards, 0).sum(-1),
            discount=jnp.where(ending == _TERMINATED, 0, gamma * at_last(weights)),
            next_obs=_read(self.obs, next_row, env),
        )


def _read(tree: PyTree, row: Array, env: Array) -> PyTree:
    return jax.tree.map(
        lambda ring: ring.at[row, env].get(mode="promise_in_bounds", wrap_negative_indices=False),
        tree,
    )
