"""The named agents. Each is the on-policy step with some settings chosen and others fixed."""

import inspect
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol, TypeVar

from jaxac.agents.base import Agent
from jaxac.agents.on_policy import OnPolicy


class PPO(OnPolicy):
    """Proximal policy optimisation (Schulman et al., 2017).

    Several epochs of minibatch steps on each batch, with advantages A from GAE(λ), on the loss
    −min(ρ A, clip(ρ, 1 − ε, 1 + ε) A), where ρ = π(a|s) / π_old(a|s).
    """


class A2C(OnPolicy):
    """Advantage actor-critic (Mnih et al., 2016).

    One gradient step on each batch, on the loss −A log π(a|s). A comes from GAE(λ), which
    `gae_lambda=1` makes the n-step return to the rollout's end, less V(s).
    """

    fixed: ClassVar[Mapping[str, Any]] = {"epochs": 1, "minibatches": 1, "clip": None}
    defaults: ClassVar[Mapping[str, Any]] = {"rollout_length": 8, "learning_rate": 2e-3}


class TDActorCritic(OnPolicy):
    """One-step actor-critic (Sutton and Barto, 2018, section 13.5, without its factor γ^t).

    After every step, averaged over the environments:

        δ = r + γ (1 − terminated) V(s') − V(s)
        θ ← θ + learning_rate · δ ∇ log π(a|s)
        φ ← φ + critic_learning_rate · δ ∇ V(s)

    Every refinement is off by default, so with `optimizer="sgd"` the update is exactly this.
    """

    fixed: ClassVar[Mapping[str, Any]] = {
        **A2C.fixed,
        "rollout_length": 1,
        "gae_lambda": 0.0,
        "normalize_advantages": False,
        "value_coefficient": 1.0,
    }
    defaults: ClassVar[Mapping[str, Any]] = {
        "num_envs": 32,
        "learning_rate": 1e-4,
        "critic_learning_rate": 5e-3,
        "anneal": False,
        "entropy_coefficient": 0.0,
        "max_grad_norm": math.inf,
        "normalize_observations": False,
        "normalize_rewards": False,
    }


AgentT = TypeVar("AgentT", bound=Agent, covariant=True)


class Constructor(Protocol[AgentT]):
    def __call__(self, env: Any, **settings: Any) -> AgentT: ...


AGENTS: dict[str, type[Agent]] = {}


def _constructor(name: str, kind: type[AgentT]) -> Constructor[AgentT]:
    """`kind.create` under its public name, with each setting in its signature and its help."""

    def create(env: Any, **settings: Any) -> AgentT:
        return kind.create(env, **settings)

    defaults = {"env_params": None, **kind.default_settings()}
    parameters = [inspect.Parameter("env", inspect.Parameter.POSITIONAL_OR_KEYWORD)] + [
        inspect.Parameter(setting, inspect.Parameter.KEYWORD_ONLY, default=default)
        for setting, default in defaults.items()
    ]
    helps = [f"{setting}: {field.metadata['help']}" for setting, field in kind.settings().items()]
    create.__name__ = create.__qualname__ = name
    create.__doc__ = "\n".join([inspect.getdoc(kind) or "", "", *helps])
    create.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    AGENTS[name] = kind
    return create


ppo = _constructor("ppo", PPO)
a2c = _constructor("a2c", A2C)
td_actor_critic = _constructor("td_actor_critic", TDActorCritic)
