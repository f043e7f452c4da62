"""The work that both sides do, in float32."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

from benchmarks.off_policy import OFF_POLICY, SAC


class Workload(Protocol):
    """A frozen dataclass. `updates` sets the length of the run."""

    env: str
    seeds: int
    updates: int

    @property
    def steps_per_seed(self) -> int: ...

    def jaxac_agent(self) -> Any: ...

    def rejax_algorithm(self, **common: Any) -> Any: ...


@dataclass(frozen=True)
class PPO:
    env: str
    num_envs: int
    rollout_length: int
    epochs: int
    minibatches: int
    updates: int
    learning_rate: float
    activation: str = "tanh"
    seeds: int = 1
    network: str = "mlp"
    memory: Any = None
    hidden: tuple[int, ...] = (64, 64)

    @property
    def steps_per_seed(self) -> int:
        return self.num_envs * self.rollout_length * self.updates

    def jaxac_agent(self) -> Any:
        import jaxac

        return jaxac.ppo(
            self.env,
            tuned=False,
            network=self.network,
            memory=self.memory,
            hidden=self.hidden,
            activation=self.activation,
            num_envs=self.num_envs,
            rollout_length=self.rollout_length,
            epochs=self.epochs,
            minibatches=self.minibatches,
            learning_rate=self.learning_rate,
            total_steps=self.steps_per_seed,
            # The rest is as rejax has it.
            gamma=0.99,
            gae_lambda=0.95,
            entropy_coefficient=0.01,
            anneal=False,
            normalize_observations=False,
            normalize_rewards=False,
        )

    def rejax_algorithm(self, **common: Any) -> Any:
        import rejax

        algorithm = rejax.PPO.create(
            agent_kwargs={"hidden_layer_sizes": self.hidden, "activation": self.activation},
            num_envs=self.num_envs,
            num_steps=self.rollout_length,
            num_epochs=self.epochs,
            num_minibatches=self.minibatches,
            learning_rate=self.learning_rate,
            max_grad_norm=0.5,
            **common,
        )
        if self.network == "cnn":
            from benchmarks.rejax_cnn import with_convolution

            return with_convolution(algorithm, self.jaxac_agent().env.observations.shape)
        return algorithm


_SMALL = PPO("CartPole-v1", 4, 128, 4, 4, updates=976, learning_rate=2.5e-4)
_SEEDS = replace(_SMALL, updates=100, learning_rate=1e-3, seeds=32)
_WIDE = PPO("CartPole-v1", 2048, 32, 4, 8, updates=24, learning_rate=1e-3)
_BREAKOUT = PPO("Breakout-MinAtar", 64, 128, 4, 8, 60, learning_rate=1e-3, activation="relu")
_GRU = PPO("CartPole-v1", 64, 64, 4, 4, updates=36, learning_rate=1e-3, memory="gru")
_SAC = SAC("Pendulum-v1", num_envs=4, updates=3_000)

ON_POLICY = {
    "small": _SMALL,
    "wide": _WIDE,
    "seeds": _SEEDS,
    "one-pass": PPO("CartPole-v1", 1024, 8, 1, 1, updates=500, learning_rate=3e-3),
    "breakout": _BREAKOUT,
}
# Chosen before they were timed, to show whether the speed is general.
UNSEEN = {
    "maze": PPO("MetaMaze-misc", 256, 32, 4, 4, updates=80, learning_rate=1e-3),
    "swimmer": PPO("Swimmer-misc", 128, 64, 4, 8, updates=80, learning_rate=1e-3),
    "seaquest": PPO("Seaquest-MinAtar", 96, 48, 3, 4, 25, learning_rate=1e-3, activation="relu"),
    "robot-seeds": PPO("PointRobot-misc", 16, 40, 4, 2, 70, 1e-3, seeds=14, hidden=(56, 56)),
    "umbrella": PPO("UmbrellaChain-bsuite", 1200, 10, 2, 3, 80, 1e-3, hidden=(96, 48)),
}
OTHER = {
    "cnn": replace(_BREAKOUT, updates=6, network="cnn"),
    **{memory: replace(_GRU, memory=memory) for memory in ("gru", "lstm", "mingru")},
    "craftax": PPO("craftax/Craftax-Classic-Symbolic-v1", 256, 32, 4, 8, 6, 1e-3),
}
GPU = {
    "gpu-small": replace(_SEEDS, updates=200, seeds=1),
    "gpu-4096-envs": replace(_WIDE, num_envs=4096, updates=150),
    "gpu-65536-envs": replace(_WIDE, num_envs=65536, updates=30),
    "gpu-2048-seeds": replace(_SEEDS, updates=50, seeds=2048),
    "gpu-breakout": replace(_BREAKOUT, updates=100),
    "gpu-breakout-64-seeds": replace(_BREAKOUT, updates=40, seeds=64),
    "gpu-cnn": replace(_BREAKOUT, updates=80, network="cnn"),
    "gpu-cnn-64-seeds": replace(_BREAKOUT, updates=15, network="cnn", seeds=64),
    "gpu-sac": _SAC,
    "gpu-sac-256-seeds": replace(_SAC, seeds=256),
}
WORKLOADS: dict[str, Workload] = {**ON_POLICY, **OFF_POLICY, **UNSEEN, **OTHER, **GPU}
# What jaxac is timed beside, where it is not rejax.
BASELINES = {"craftax": "reset every step"} | dict.fromkeys(
    ("gru", "lstm", "mingru"), "Flax's cell"
)
