"""Each side of the comparison, run as its users would run it.

A side returns two functions: one trains and returns what it trained, the other scores that.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax

from benchmarks.workloads import HIDDEN, Workload

Side: TypeAlias = tuple[Callable[[], Any], Callable[[Any], float]]

_EPISODES = 128


def jaxac_on_all_devices(work: Workload) -> Side:
    """`fit`, or `sweep` for several seeds."""
    import jaxac

    jaxac.use_cpu_cores()
    agent, key = _jaxac_agent(work), jax.random.key(0)

    def train() -> Any:
        if work.seeds == 1:
            return jaxac.fit(agent, key, progress=False)[0]
        return jaxac.sweep(agent, key, seeds=work.seeds, progress=False).states

    return train, _jaxac_score(work, agent)


def jaxac_on_one_device(work: Workload) -> Side:
    """A bare `train`, under `vmap` for several seeds."""
    import jaxac

    agent, keys = _jaxac_agent(work), _keys(work)
    train = _over_seeds(work, lambda key: jaxac.train(agent, key)[0])
    return lambda: train(keys), _jaxac_score(work, agent)


def rejax_as_shipped(work: Workload) -> Side:
    import gymnax
    import rejax
    from gymnax.wrappers import FlattenObservationWrapper
    from gymnax.wrappers.compat import LegacyStepAPIWrapper

    class FiveValueEnv(LegacyStepAPIWrapper):
        # rejax deep-copies its settings, which gymnax's wrappers cannot survive.
        def __deepcopy__(self, memo: Any) -> "FiveValueEnv":
            return self

    env, env_params = gymnax.make(work.env)
    if len(env.observation_space(env_params).shape) > 1:
        env = FlattenObservationWrapper(env)
    algorithm = rejax.PPO.create(
        env=FiveValueEnv(env),
        env_params=env_params,
        agent_kwargs={"hidden_layer_sizes": HIDDEN, "activation": work.activation},
        num_envs=work.num_envs,
        num_steps=work.rollout_length,
        num_epochs=work.epochs,
        num_minibatches=work.minibatches,
        learning_rate=work.learning_rate,
        max_grad_norm=0.5,
        total_timesteps=work.steps_per_seed,
        eval_freq=work.steps_per_seed,
        skip_initial_evaluation=True,
    )
    silent, keys = algorithm.replace(eval_callback=lambda *_: ()), _keys(work)
    train = _over_seeds(work, lambda key: silent.train(key)[0])

    def score(states: Any) -> float:
        assert (states.global_step == work.steps_per_seed).all()
        key = jax.random.key(1)
        returns = _over_seeds(work, lambda state: algorithm.eval_callback(algorithm, state, key)[1])
        return float(returns(states).mean())

    return lambda: train(keys), score


SIDES = {
    "rejax": rejax_as_shipped,
    "jaxac": jaxac_on_all_devices,
    "jaxac train": jaxac_on_one_device,
}


def _jaxac_agent(work: Workload) -> Any:
    import jaxac

    return jaxac.ppo(
        work.env,
        hidden=HIDDEN,
        activation=work.activation,
        num_envs=work.num_envs,
        rollout_length=work.rollout_length,
        epochs=work.epochs,
        minibatches=work.minibatches,
        learning_rate=work.learning_rate,
        total_steps=work.steps_per_seed,
        # The rest is as rejax has it.
        gamma=0.99,
        gae_lambda=0.95,
        entropy_coefficient=0.01,
        anneal=False,
        normalize_observations=False,
        normalize_rewards=False,
    )


def _jaxac_score(work: Workload, agent: Any) -> Callable[[Any], float]:
    import jaxac

    def score(states: Any) -> float:
        assert (states.update == work.updates).all()
        key = jax.random.key(1)
        returns = _over_seeds(work, lambda state: jaxac.evaluate(agent, state, key, _EPISODES)[0])
        return float(returns(states).mean())

    return score


def _keys(work: Workload) -> jax.Array:
    key = jax.random.key(0)
    return key if work.seeds == 1 else jax.random.split(key, work.seeds)


def _over_seeds(work: Workload, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return jax.jit(function if work.seeds == 1 else jax.vmap(function))
