"""The algorithms."""

from jaxac.agents.base import Agent, Report, State
from jaxac.agents.named import AGENTS, a2c, ppo, reinforce, td_actor_critic

__all__ = ["AGENTS", "Agent", "Report", "State", "a2c", "ppo", "reinforce", "td_actor_critic"]
