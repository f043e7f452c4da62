"""Trains PPO on one task of each suite, and prints its return beside a random policy's."""

import argparse
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import jaxac
from jaxac.envs.checking import random_action

_EPISODES = 256


class Task(NamedTuple):
    name: str
    total_steps: int
    settings: dict[str, Any]


TASKS = {
    "brax": Task("inverted_pendulum", 200_000, {}),
    "craftax": Task("Craftax-Classic-Symbolic-v1", 100_000, {}),
    "jumanji": Task("Snake-v1", 500_000, {"env_params": {"max_steps_in_episode": 500}}),
    "navix": Task("Navix-Empty-5x5-v0", 100_000, {}),
    "pgx": Task("2048", 500_000, {}),
    "playground": Task("CartpoleBalance", 500_000, {}),
    "xminigrid": Task("MiniGrid-Empty-5x5", 100_000, {}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    train_key, eval_key = jax.random.split(jax.random.key(arguments.seed))

    print("| Task | Steps | Random policy | Trained |\n|---|---|---|---|")
    for suite in arguments.suites:
        task = TASKS[suite]
        agent = jaxac.ppo(f"{suite}/{task.name}", total_steps=task.total_steps, **task.settings)
        state, _ = jaxac.fit(agent, train_key, progress=False)
        trained = jaxac.evaluate(agent, state, eval_key, _EPISODES).returns
        scores = " | ".join(map(_with_error, (_random_returns(agent, eval_key), trained)))
        print(f"| `{agent.env.name}` | {agent.planned_steps:,} | {scores} |", flush=True)


@jax.jit
def _random_returns(agent: jaxac.Agent, key: jax.Array) -> jax.Array:
    """Of whole episodes with uniform legal actions."""
    env, params = agent.env, agent.env_params

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        _, total, key, obs, state = carry
        key, action_key, step_key = jax.random.split(key, 3)
        result = env.step(step_key, state, random_action(env, obs, action_key, params), params)
        return result.done, total + result.reward, key, result.obs, result.state

    def episode(key: jax.Array) -> jax.Array:
        key, reset_key = jax.random.split(key)
        first = jnp.bool(False), jnp.float32(0), key, *env.reset(reset_key, params)
        return jax.lax.while_loop(lambda carry: ~carry[0], step, first)[1]

    return jax.vmap(episode)(jax.random.split(key, _EPISODES))


def _with_error(returns: jax.Array) -> str:
    return f"{returns.mean():.4g} ± {returns.std() / len(returns) ** 0.5:.2g}"


if __name__ == "__main__":
    main()
