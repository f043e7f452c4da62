"""What agents act with."""

from jaxac.networks.heads import Actor, Critic
from jaxac.networks.linear import Linear
from jaxac.networks.mlp import ACTIVATIONS, MLP

__all__ = ["ACTIVATIONS", "MLP", "Actor", "Critic", "Linear"]
