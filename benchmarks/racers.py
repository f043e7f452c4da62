"""The two sides of a race to a return, each with its own tuned settings."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from benchmarks.sides import rejax_env

EPISODES = 128


class Race(NamedTuple):
    goal: float
    eval_every: int  # steps; each side rounds them up to whole updates
    seeds: int
    agent: str  # jaxac's, which takes its defaults
    peer: str  # rejax's
    peer_settings: dict[str, Any]


class Racer(NamedTuple):
    """Compiled pieces of a run. A leg is the training between two evaluations."""

    start: Callable[[Any], Any]  # from a key to a state
    leg: Callable[[Any], Any]
    mean_return: Callable[[Any, Any], Any]  # of a state, with a key
    steps_in_leg: int
    legs: int


# From configs/gymnax in rejax's repository.
_PPO = {
    "agent_kwargs": {"activation": "tanh"},
    "num_envs": 5,
    "num_steps": 100,
    "num_epochs": 5,
    "num_minibatches": 5,
    "learning_rate": 7.5e-4,
    "max_grad_norm": 0.5,
    "total_timesteps": 100_000,
}
# Its tuned PPO does not come near the goal on Pendulum.
_PENDULUM_SAC = {
    "agent_kwargs": {"activation": "swish"},
    "num_envs": 1,
    "buffer_size": 10_000,
    "fill_buffer": 256,
    "batch_size": 256,
    "learning_rate": 0.01,
    "num_epochs": 1,
    "total_timesteps": 10_000,
    "polyak": 0.98,
    "normalize_observations": True,
}
# rejax has none for MinAtar. These are from PureJaxRL's examples/brax_minatar.ipynb.
_MINATAR_PPO = {
    "agent_kwargs": {"activation": "relu"},
    "num_envs": 64,
    "num_steps": 128,
    "num_epochs": 4,
    "num_minibatches": 8,
    "learning_rate": 5e-3,
    "max_grad_norm": 0.5,
    "total_timesteps": 5_000_000,  # half of theirs, to bound the benchmark's time
}
RACES = {
    "CartPole-v1": Race(475, 1000, 11, "ppo", "PPO", _PPO),
    "Acrobot-v1": Race(-100, 1000, 11, "ppo", "PPO", _PPO | {"normalize_observations": True}),
    "Pendulum-v1": Race(-200, 250, 11, "sac", "SAC", _PENDULUM_SAC),
    "Breakout-MinAtar": Race(20, 65_536, 5, "pqn", "PPO", _MINATAR_PPO),
}


def jaxac_racer(env: str, race: Race) -> Racer:
    import jaxac

    agent = getattr(jaxac, race.agent)(env)
    updates = math.ceil(race.eval_every / agent.batch_steps)
    return Racer(
        jax.jit(lambda key: jaxac.init(agent, key)),
        jax.jit(lambda state: jaxac.advance(agent, state, updates)[0], donate_argnums=0),
        jax.jit(lambda state, key: jaxac.evaluate(agent, state, key, EPISODES).returns.mean()),
        steps_in_leg=updates * agent.batch_steps,
        legs=agent.num_updates // updates,
    )


def rejax_racer(env: str, race: Race) -> Racer:
    import rejax

    whole = getattr(rejax, race.peer).create(**rejax_env(env), **race.peer_settings)
    batch = whole.num_envs * getattr(whole, "num_steps", 1)
    steps = math.ceil(race.eval_every / batch) * batch
    # Nothing in these algorithms depends on the length of the run.
    leg = whole.replace(
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        eval_callback=lambda *_: (),
    )
    return Racer(
        jax.jit(whole.init_state),
        jax.jit(lambda state: leg.train(train_state=state)[0], donate_argnums=0),
        jax.jit(lambda state, key: whole.eval_callback(whole, state, key)[1].mean()),
        steps_in_leg=steps,
        legs=math.ceil(whole.total_timesteps / steps),
    )


RACERS = {"rejax": rejax_racer, "jaxac": jaxac_racer}
