"""Each side of the comparison, run as its users would run it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from benchmarks.workloads import Workload

_EPISODES = 128


class Side(NamedTuple):
    train: Callable[[], Any]
    score: Callable[[Any], float]  # of what `train` returned


def jaxac_on_all_devices(work: Workload) -> Side:
    """`fit`, or `sweep` for several seeds."""
    import jaxac

    jaxac.use_cpu_cores()
    agent, key = work.jaxac_agent(), jax.random.key(0)

    def train() -> Any:
        if work.seeds == 1:
            return jaxac.fit(agent, key, progress=False)[0]
        return jaxac.sweep(agent, key, seeds=work.seeds, progress=False).states

    return Side(train, _jaxac_score(work, agent))


def jaxac_on_one_device(work: Workload) -> Side:
    """A bare `train`, under `vmap` for several seeds."""
    import jaxac

    agent, keys = work.jaxac_agent(), seed_keys(work)
    train = over_seeds(work, lambda key: jaxac.train(agent, key)[0])
    return Side(lambda: train(keys), _jaxac_score(work, agent))


def rejax_as_shipped(work: Workload) -> Side:
    algorithm, keys = rejax_algorithm(work), seed_keys(work)
    silent = algorithm.replace(eval_callback=lambda *_: ())
    train = over_seeds(work, lambda key: silent.train(key)[0])
    key = jax.random.key(1)
    returns = over_seeds(work, lambda state: algorithm.eval_callback(algorithm, state, key)[1])

    def score(states: Any) -> float:
        assert (states.global_step == work.steps_per_seed).all()
        return float(returns(states).mean())

    return Side(lambda: train(keys), score)


SIDES = {
    "rejax": rejax_as_shipped,
    "jaxac": jaxac_on_all_devices,
    "jaxac train": jaxac_on_one_device,
}


def rejax_algorithm(work: Workload) -> Any:
    return work.rejax_algorithm(
        **rejax_env(work.env),
        total_timesteps=work.steps_per_seed,
        eval_freq=work.steps_per_seed,
        skip_initial_evaluation=True,
    )


def rejax_env(name: str) -> dict[str, Any]:
    """The keywords that give a gymnax environment to rejax."""
    import gymnax
    from gymnax.wrappers import FlattenObservationWrapper
    from gymnax.wrappers.compat import LegacyStepAPIWrapper

    class FiveValueEnv(LegacyStepAPIWrapper):
        # rejax deep-copies its settings, which gymnax's wrappers cannot survive.
        def __deepcopy__(self, memo: Any) -> "FiveValueEnv":
            return self

    env, env_params = gymnax.make(name)
    if len(env.observation_space(env_params).shape) > 1:
        env = FlattenObservationWrapper(env)
    return {"env": FiveValueEnv(env), "env_params": env_params}


def seed_keys(work: Workload) -> jax.Array:
    key = jax.random.key(0)
    return key if work.seeds == 1 else jax.random.split(key, work.seeds)


def over_seeds(work: Workload, function: Callable[[Any], Any]) -> Any:
    return jax.jit(function if work.seeds == 1 else jax.vmap(function))


def _jaxac_score(work: Workload, agent: Any) -> Callable[[Any], float]:
    import jaxac

    key = jax.random.key(1)
    returns = over_seeds(work, lambda state: jaxac.evaluate(agent, state, key, _EPISODES).returns)

    def score(states: Any) -> float:
        assert (states.steps.on_host() == work.steps_per_seed).all()
        return float(returns(states).mean())

    return score
