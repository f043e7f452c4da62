"""What agents act with."""

from jaxac.networks.mlp import ACTIVATIONS, MLP, Actor, Critic

__all__ = ["ACTIVATIONS", "MLP", "Actor", "Critic"]
