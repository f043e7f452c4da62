"""The work that both sides do with DQN, PQN, SAC and TD3: float32, 64 × 64, relu, Adam.

Neither side normalises, anneals its rate or clips. Both take the same environment steps and the
same gradient steps, in the same order. rejax draws a minibatch without replacement, at a cost that
grows with the buffer, so the buffers here are small: none is longer than its run.

`python -m benchmarks.off_policy` measures what a larger buffer costs jaxac.
"""

import argparse
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax

_BOTH = {"gamma": 0.95, "learning_rate": 2e-3, "max_grad_norm": math.inf}
_JAXAC = {
    "tuned": False,
    "network": "mlp",
    "hidden": (64, 64),
    "activation": "relu",
    "anneal": False,
    "normalize_observations": False,
    "normalize_rewards": False,
}
_EPSILON, _EXPLORATION_FRACTION, _TAU = 0.05, 0.2, 0.01
_JAXAC_EXPLORATION = {"epsilon": _EPSILON, "exploration_fraction": _EXPLORATION_FRACTION}
_REJAX_EXPLORATION = {"eps_end": _EPSILON, "exploration_fraction": _EXPLORATION_FRACTION}


@dataclass(frozen=True)
class _Workload:
    env: str
    num_envs: int
    updates: int
    seeds: int = 1
    rollout_length: int = 1

    @property
    def steps_per_seed(self) -> int:
        return self.num_envs * self.rollout_length * self.updates

    def _jaxac(self, name: str, **settings: Any) -> Any:
        import jaxac

        shape = {"num_envs": self.num_envs, "rollout_length": self.rollout_length}
        return getattr(jaxac, name)(
            self.env, total_steps=self.steps_per_seed, **shape, **_BOTH, **_JAXAC | settings
        )

    def _rejax(self, name: str, **settings: Any) -> Any:
        import rejax

        return getattr(rejax, name).create(num_envs=self.num_envs, **_BOTH, **settings)


@dataclass(frozen=True)
class PQN(_Workload):
    rollout_length: int = 32
    epochs: int = 4
    minibatches: int = 4

    def jaxac_agent(self) -> Any:
        passes = {"epochs": self.epochs, "minibatches": self.minibatches}
        return self._jaxac("pqn", gae_lambda=0.9, layer_norm=True, **passes, **_JAXAC_EXPLORATION)

    def rejax_algorithm(self, **common: Any) -> Any:
        """Its layer norm also learns a scale and a shift."""
        return self._rejax(
            "PQN",
            num_steps=self.rollout_length,
            num_epochs=self.epochs,
            num_minibatches=self.minibatches,
            td_lambda=0.9,
            **_REJAX_EXPLORATION,
            **common,
        )


@dataclass(frozen=True)
class _Replayed(_Workload):
    """One gradient step for each step of the environments, after a twentieth of the run."""

    batch_size: int = 256
    most_kept: int = 10_000

    @property
    def _warmup_steps(self) -> int:
        return self.updates // 20 * self.num_envs * self.rollout_length

    @property
    def _sizes(self) -> dict[str, int]:
        kept = max(min(self.most_kept, self.steps_per_seed), self.batch_size)
        return {"batch_size": self.batch_size, "buffer_size": kept - kept % -self.num_envs}

    def _jaxac(self, name: str, **settings: Any) -> Any:
        replay = {"warmup_steps": self._warmup_steps, "updates_per_step": 1, "n_steps": 1}
        return super()._jaxac(name, tau=_TAU, **replay, **self._sizes, **settings)

    def _rejax(self, name: str, **settings: Any) -> Any:
        # It learns once its count of steps is past this. Only SAC counts the newest step.
        fill_buffer = self._warmup_steps - (name != "SAC")
        return super()._rejax(
            name, fill_buffer=fill_buffer, num_epochs=1, polyak=1 - _TAU, **self._sizes, **settings
        )


@dataclass(frozen=True)
class DQN(_Replayed):
    batch_size: int = 128

    def jaxac_agent(self) -> Any:
        return self._jaxac("dqn", double=True, **_JAXAC_EXPLORATION)

    def rejax_algorithm(self, **common: Any) -> Any:
        network = {"activation": "relu"}
        return self._rejax("DQN", ddqn=True, agent_kwargs=network, **_REJAX_EXPLORATION, **common)


@dataclass(frozen=True)
class SAC(_Replayed):
    hidden: tuple[int, ...] = (64, 64)  # rejax lets no other of these agents choose

    def jaxac_agent(self) -> Any:
        return self._jaxac("sac", num_critics=2, initial_temperature=1, hidden=self.hidden)

    def rejax_algorithm(self, **common: Any) -> Any:
        network = {"agent_kwargs": {"activation": "relu"}, "hidden_layer_sizes": self.hidden}
        return self._rejax("SAC", num_critics=2, **network, **common)


@dataclass(frozen=True)
class TD3(_Replayed):
    rollout_length: int = 2  # rejax's actor changes after every `policy_delay` steps too

    def jaxac_agent(self) -> Any:
        noise = {"exploration_noise": 0.1, "target_noise": 0.1, "target_noise_clip": 0.25}
        return self._jaxac("td3", policy_delay=self.rollout_length, **noise)

    def rejax_algorithm(self, **common: Any) -> Any:
        # Its noise is in the environment's units, which on Pendulum are half as large.
        noise = {"exploration_noise": 0.2, "target_noise": 0.2, "target_noise_clip": 0.5}
        networks = {name: {"activation": "relu"} for name in ("actor_kwargs", "critic_kwargs")}
        return self._rejax("TD3", policy_delay=self.rollout_length, **noise, **networks, **common)


OFF_POLICY = {
    "dqn": DQN("CartPole-v1", num_envs=8, updates=15_000),
    "dqn-seeds": DQN("CartPole-v1", num_envs=8, updates=3_000, seeds=8),
    "pqn": PQN("CartPole-v1", num_envs=16, updates=2_000),
    "pqn-seeds": PQN("CartPole-v1", num_envs=16, updates=500, seeds=8),
    "sac": SAC("Pendulum-v1", num_envs=4, updates=7_000),
    "sac-seeds": SAC("Pendulum-v1", num_envs=4, updates=4_500, seeds=8, batch_size=64),
    "td3": TD3("Pendulum-v1", num_envs=4, updates=4_000),
    "td3-seeds": TD3("Pendulum-v1", num_envs=4, updates=2_800, seeds=8, batch_size=64),
}


_BUFFER_CASES = [("dqn", "CartPole-v1"), ("sac", "Pendulum-v1"), ("dqn", "Breakout-MinAtar")]
_TIMED_UPDATES = 100


def _microseconds(agent: Any, seeds: int) -> Iterator[float]:
    """Timings of one step of all environments, with a full buffer, which misses the cache most."""
    import jaxac

    def over_seeds(function: Callable[[Any], Any]) -> Any:
        return jax.jit(function if seeds == 1 else jax.vmap(function), donate_argnums=0)

    idle = {"batch_size": 1, "updates_per_step": 1 / agent.rollout_length}
    updates = agent.buffer_size // agent.batch_steps + 1
    fill = over_seeds(
        lambda key: jaxac.advance(agent.replace(**idle), jaxac.init(agent, key), updates)[0]
    )
    advance = over_seeds(lambda state: jaxac.advance(agent, state, _TIMED_UPDATES)[0])
    key = jax.random.key(0)
    states = jax.block_until_ready(
        advance(fill(key if seeds == 1 else jax.random.split(key, seeds)))
    )
    while True:
        started = time.perf_counter()
        states = jax.block_until_ready(advance(states))
        yield 1e6 * (time.perf_counter() - started) / (_TIMED_UPDATES * agent.rollout_length)


def main() -> None:
    """Times a step with a buffer and with one ten times larger, in turns, and prints medians."""
    import jaxac

    parser = argparse.ArgumentParser(description=main.__doc__)
    parser.add_argument("--buffer-size", type=int, default=100_000, help="the smaller one")
    parser.add_argument("--repeats", type=int, default=15)
    arguments = parser.parse_args()
    sizes = arguments.buffer_size, 10 * arguments.buffer_size

    print(f"| Agent | Environment | Seeds | µs at {sizes[0]:,} | µs at {sizes[1]:,} | Ratio |")
    print("|---|---|---|---|---|---|")
    for (name, env), seeds in itertools.product(_BUFFER_CASES, (1, 4)):
        timers = [
            _microseconds(getattr(jaxac, name)(env, tuned=False, buffer_size=n), seeds)
            for n in sizes
        ]
        in_turns = [[next(timer) for timer in timers] for _ in range(arguments.repeats)]
        small, large = map(statistics.median, zip(*in_turns, strict=True))
        # Within a turn, both timings met the same load on the machine.
        ratio = statistics.median(large / small for small, large in in_turns)
        figures = f"{seeds} | {small:.0f} | {large:.0f} | {ratio:.2f}"
        print(f"| `{name}` | {env} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
