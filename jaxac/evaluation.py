"""Plays whole episodes with a policy that does not learn from them."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxac import checks
from jaxac.agents import Agent, State
from jaxac.envs import Start
from jaxac.parallel import varying_like
from jaxac.types import Array, Key, PyTree


class Evaluation(NamedTuple):
    """One entry for each episode. Returns are undiscounted, in the environment's reward units."""

    returns: Array
    lengths: Array


class _Episode(NamedTuple):
    now: Start
    carry: PyTree
    total_reward: Array
    length: Array
    done: Array


def evaluate(
    agent: Agent,
    state: State,
    key: Key,
    num_episodes: int = 128,
    greedy: bool = False,
    max_steps: int = 100_000,
) -> Evaluation:
    """Plays independent episodes to their ends, on the agent's `env_params`.

    `greedy` takes the most likely action in place of a sampled one. An episode that has not ended
    after `max_steps` has NaN for its return.
    """
    agent.check_state(state, "params")
    return _evaluate(
        agent,
        state,
        checks.random_key(key),
        checks.count("num_episodes", num_episodes),
        checks.flag("greedy", greedy),
        checks.count("max_steps", max_steps),
    )


@functools.partial(jax.jit, static_argnames=("num_episodes", "greedy", "max_steps"))
def _evaluate(
    agent: Agent, state: State, key: Key, num_episodes: int, greedy: bool, max_steps: int
) -> Evaluation:
    env, params = agent.env, agent.env_params

    def play(key: Key) -> Evaluation:
        reset_key, run_key = jax.random.split(key)

        def step(episode: _Episode) -> _Episode:
            act_key, step_key = jax.random.split(jax.random.fold_in(run_key, episode.length))
            action, carry = agent.act(state, episode.now.obs, act_key, episode.carry, greedy=greedy)
            result = env.step(step_key, episode.now.state, action, params)
            now, total_reward = (
                Start(result.obs, result.state),
                episode.total_reward + result.reward,
            )
            following = _Episode(now, carry, total_reward, episode.length + 1, result.done)
            return varying_like(following, episode)

        first = _Episode(
            env.reset(reset_key, params), None, jnp.float32(0), jnp.int32(0), jnp.bool(False)
        )
        last = jax.lax.while_loop(
            lambda episode: ~episode.done & (episode.length < max_steps),
            step,
            varying_like(first, agent, state, key),
        )
        return Evaluation(jnp.where(last.done, last.total_reward, jnp.nan), last.length)

    return jax.vmap(play)(jax.random.split(key, num_episodes))
