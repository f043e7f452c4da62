"""What agents act in. `Env` is the contract, and `make` fits any kind of environment to it."""

from jaxac.envs.contract import Env, Start, Timestep
from jaxac.envs.functions import from_functions
from jaxac.envs.registry import is_name, make, names

__all__ = ["Env", "Start", "Timestep", "from_functions", "is_name", "make", "names"]
