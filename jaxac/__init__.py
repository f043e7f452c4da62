"""Actor-critic reinforcement learning in one compiled JAX program."""

from jaxac.agents import Agent, Report, State, a2c, ppo, td_actor_critic
from jaxac.evaluation import Evaluation, evaluate
from jaxac.host.devices import use_cpu_cores
from jaxac.host.fit import DivergenceError, fit
from jaxac.host.sweep import Sweep, sweep
from jaxac.loop import advance, init, train

__all__ = [
    "Agent",
    "DivergenceError",
    "Evaluation",
    "Report",
    "State",
    "Sweep",
    "a2c",
    "advance",
    "evaluate",
    "fit",
    "init",
    "ppo",
    "sweep",
    "td_actor_critic",
    "train",
    "use_cpu_cores",
]
