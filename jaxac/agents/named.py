"""The named agents. Each is one of the two steps, with some settings chosen and others fixed."""

import inspect
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol, TypeVar

from jaxac.agents.base import Agent
from jaxac.agents.deterministic import DDPG, TD3
from jaxac.agents.monte_carlo import Reinforce
from jaxac.agents.on_policy import ONE_PASS, OnPolicy
from jaxac.agents.q_learning import DQN, PQN
from jaxac.agents.soft import SAC
from jaxac.agents.td import TDActorCritic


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

    fixed: ClassVar[Mapping[str, Any]] = ONE_PASS
    defaults: ClassVar[Mapping[str, Any]] = {"rollout_length": 8, "learning_rate": 2e-3}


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
reinforce = _constructor("reinforce", Reinforce)
sac = _constructor("sac", SAC)
td3 = _constructor("td3", TD3)
ddpg = _constructor("ddpg", DDPG)
dqn = _constructor("dqn", DQN)
pqn = _constructor("pqn", PQN)
