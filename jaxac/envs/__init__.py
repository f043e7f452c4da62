"""What agents act in. `Env` is the contract; each suite has one adapter to it."""

from jaxac.envs.contract import Env, Start, Timestep
from jaxac.envs.gymnax_adapter import make, names

__all__ = ["Env", "Start", "Timestep", "make", "names"]
