"""Plays whole episodes with a policy that does not learn from them."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxac import checks, quick_random
from jaxac.agents import Agent, State
from jaxac.envs import Start, varied
from jaxac.parallel import varying_like
from jaxac.types import Array, Key, PyTree

_MAX_STEPS = 100_000


class Evaluation(NamedTuple):
    """One entry for each episode. Returns are undiscounted, in the environment's reward units."""

    returns: Array
    lengths: Array


class Episode(NamedTuple):
    now: Start
    carry: PyTree
    total_reward: Array
    length: Array
    done: Array
    key: Key

    @classmethod
    def start(cls, agent: Agent, key: Key, number: Array | int = 0) -> "Episode":
        """`key` is the episode's own. `number` is its environment's."""
        reset_key, run_key = jax.random.split(key)
        now = varied.reset(agent.env, reset_key, agent.env_params, number)
        return cls(now, agent.first_carry(), jnp.float32(0), jnp.int32(0), jnp.bool(False), run_key)

    def step(self, agent: Agent, state: State, greedy: bool) -> "Episode":
        # Not a split, so that a key that goes unused costs nothing.
        act_key, step_key = (jax.random.fold_in(self.key, 2 * self.length + i) for i in (0, 1))
        action, carry = agent.act(state, self.now.obs, act_key, self.carry, greedy=greedy)
        result = agent.env.step(step_key, self.now.state, action, agent.env_params)
        now, total_reward = Start(result.obs, result.state), self.total_reward + result.reward
        return Episode(now, carry, total_reward, self.length + 1, result.done, self.key)


def evaluate(
    agent: Agent,
    state: State,
    key: Key,
    num_episodes: int = 128,
    greedy: bool = False,
    max_steps: int = _MAX_STEPS,
) -> Evaluation:
    """Plays independent episodes to their ends, on the agent's `env_params`.

    `greedy` takes the most likely action in place of a sampled one. An episode that has not ended
    after `max_steps` has NaN for its return.
    """
    agent.check_state(state, "params")
    return evaluate_unchecked(
        agent,
        state,
        checks.random_key(key),
        checks.count("num_episodes", num_episodes),
        checks.flag("greedy", greedy),
        checks.count("max_steps", max_steps),
    )


@functools.partial(jax.jit, static_argnames=("num_episodes", "greedy", "max_steps"))
def evaluate_unchecked(
    agent: Agent,
    state: State,
    key: Key,
    num_episodes: int,
    greedy: bool,
    max_steps: int = _MAX_STEPS,
) -> Evaluation:
    def play(key: Key, number: Array) -> Evaluation:
        last = jax.lax.while_loop(
            lambda episode: ~episode.done & (episode.length < max_steps),
            lambda episode: varying_like(episode.step(agent, state, greedy), episode),
            varying_like(Episode.start(agent, key, number), agent, state, key),
        )
        return Evaluation(jnp.where(last.done, last.total_reward, jnp.nan), last.length)

    numbers = varied.numbers(agent.env, key, num_episodes)
    return quick_random.call(lambda: jax.vmap(play)(jax.random.split(key, num_episodes), numbers))
