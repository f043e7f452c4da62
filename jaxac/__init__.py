"""Actor-critic reinforcement learning in one compiled JAX program."""

from jaxac.agents import Agent, Report, State
from jaxac.agents.named import a2c, ddpg, dqn, ppo, pqn, reinforce, sac, td3, td_actor_critic
from jaxac.analysis.exact import solve_exactly
from jaxac.analysis.probe import probe_gradients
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
    "ddpg",
    "dqn",
    "evaluate",
    "fit",
    "init",
    "ppo",
    "pqn",
    "probe_gradients",
    "reinforce",
    "sac",
    "solve_exactly",
    "sweep",
    "td3",
    "td_actor_critic",
    "train",
    "use_cpu_cores",
]
