"""The algorithms."""

from jaxac.agents.base import Agent, Report, State
from jaxac.agents.named import (
    AGENTS,
    a2c,
    ddpg,
    dqn,
    ppo,
    pqn,
    reinforce,
    sac,
    td3,
    td_actor_critic,
)

__all__ = [
    "AGENTS",
    "Agent",
    "Report",
    "State",
    "a2c",
    "ddpg",
    "dqn",
    "ppo",
    "pqn",
    "reinforce",
    "sac",
    "td3",
    "td_actor_critic",
]
