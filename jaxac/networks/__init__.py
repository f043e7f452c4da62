"""What agents act with."""

from jaxac.networks.cnn import CNN
from jaxac.networks.heads import Actor, Critic
from jaxac.networks.linear import Linear
from jaxac.networks.mlp import ACTIVATIONS, MLP
from jaxac.networks.recurrent import MEMORIES
from jaxac.networks.torso import Torso

__all__ = ["ACTIVATIONS", "CNN", "MEMORIES", "MLP", "Actor", "Critic", "Linear", "Torso"]
