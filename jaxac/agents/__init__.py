"""The algorithms."""

from jaxac.agents.base import Agent, Report, State
from jaxac.agents.named import AGENTS

__all__ = ["AGENTS", "Agent", "Report", "State"]
