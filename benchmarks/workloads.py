"""The work that both sides do: PPO in float32, with separate 64 × 64 actor and critic."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    env: str
    num_envs: int
    rollout_length: int
    epochs: int
    minibatches: int
    updates: int
    learning_rate: float
    activation: str = "tanh"
    seeds: int = 1

    @property
    def steps_per_seed(self) -> int:
        return self.num_envs * self.rollout_length * self.updates


HIDDEN = (64, 64)
WORKLOADS = {
    "small": Workload("CartPole-v1", 4, 128, 4, 4, updates=976, learning_rate=2.5e-4),
    "wide": Workload("CartPole-v1", 2048, 32, 4, 8, updates=24, learning_rate=1e-3),
    "seeds": Workload("CartPole-v1", 4, 128, 4, 4, updates=100, learning_rate=1e-3, seeds=32),
    "one-pass": Workload("CartPole-v1", 1024, 8, 1, 1, updates=500, learning_rate=3e-3),
    "breakout": Workload(
        "Breakout-MinAtar", 64, 128, 4, 8, updates=60, learning_rate=1e-3, activation="relu"
    ),
}
