"""What agents act with."""

from jaxac.networks.cnn import CNN
from jaxac.networks.heads import Actor, Critic
from jaxac.networks.linear import Linear
from jaxac.networks.mlp import ACTIVATIONS, MLP

__all__ = ["ACTIVATIONS", "CNN", "MLP", "Actor", "Critic", "Linear"]
