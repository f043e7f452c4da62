"""Plays an adapted environment as a rollout does, but keeps everything."""

import functools

import jax

from jaxac.envs import Start
from jaxac.envs.checking import random_action


def play(env, params, steps, num_envs=4, policy=None):
    """Where each step began, its action and its result, by environment and time."""

    def advance(now, key):
        action_key, step_key, reset_key = jax.random.split(key, 3)
        action = policy(now.obs) if policy else random_action(env, now.obs, action_key, params)
        result = env.step(step_key, now.state, action, params)
        fresh = result.restart or env.reset(reset_key, params)
        then = jax.tree.map(
            functools.partial(jax.lax.select, result.done), fresh, Start(*result[:2])
        )
        return then, (now, action, result)

    def run(key):
        keys = jax.random.split(key, steps + 1)
        return jax.lax.scan(advance, env.reset(keys[0], params), keys[1:])[1]

    return jax.jit(jax.vmap(run))(jax.random.split(jax.random.key(0), num_envs))
