"""The settings that choose an agent's networks, and the bodies that they make."""

import math
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxac import checks
from jaxac.agents.base import Agent
from jaxac.agents.settings import AUTO, static
from jaxac.agents.tuned import entry
from jaxac.envs import Env
from jaxac.envs.spaces import Discrete, Space
from jaxac.features import Observer, entries
from jaxac.networks import ACTIVATIONS, CNN, MLP, Linear, cnn, own
from jaxac.types import Array, PyTree

_NETWORKS = ("mlp", "cnn", "linear", "tabular")
_PRECISIONS = ("float32", "bfloat16")


def name_or_module(names: Any) -> checks.Check:
    def check(name: str, value: Any) -> Any:
        return (checks.one_of(names) if isinstance(value, str) else own.checked)(name, value)

    return check


class Networked(Agent):
    network: Any = static(
        AUTO, name_or_module(_NETWORKS), f"{', '.join(_NETWORKS)}, or a Flax module", parse=str
    )
    hidden: tuple[int, ...] = static(
        (64, 64), checks.tuple_of(checks.count), "widths of the hidden layers", parse=float
    )
    activation: str = static("tanh", checks.one_of(ACTIVATIONS), "of hidden layers", parse=str)
    layer_norm: bool = static(False, checks.flag, "normalise each hidden layer", parse=bool)
    precision: str = static(
        "float32", checks.one_of(_PRECISIONS), "of matrix products: float32 or bfloat16", parse=str
    )
    privileged: tuple[str, ...] = static(
        AUTO,
        checks.tuple_of(checks.text),
        "entries of the observation for the critic alone",
        parse=str,
    )

    @classmethod
    def adapt_defaults(
        cls, env: Env, params: PyTree, settings: Mapping[str, Any], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        has_channels = any(len(shape) == 3 for shape in cnn.image_shapes(env.observations))
        automatic = {
            "network": "cnn" if has_channels else "mlp",
            "privileged": [n for n in entries(env.observations) if str(n).startswith("privileged")],
        }
        adapted: dict[str, Any] = {
            name: value for name, value in automatic.items() if settings[name] is AUTO
        }
        if callable(settings["network"]) and "hidden" not in given:
            adapted["hidden"] = cls.hidden_after_own_network(env)
        return adapted

    @classmethod
    def hidden_after_own_network(cls, env: Env) -> tuple[int, ...]:
        return ()

    def check(self) -> None:
        super().check()
        self.observer.check()
        general, tuned = self.default_settings(), entry(type(self), self.env.name)
        for name in ("hidden", "activation", "layer_norm", "precision"):
            is_default = getattr(self, name) in (general[name], tuned.get(name))
            if not self.has_hidden_layers and not is_default:
                raise ValueError(f"{name} is not used with network={self.network!r}")
        space = self.env.observations
        if self.network == "cnn" and not cnn.image_shapes(space):
            shapes = jax.tree.map(jnp.shape, jax.eval_shape(self.observer.blank))
            raise ValueError(
                f"network='cnn' needs images of at least {cnn.SIDE} × {cnn.SIDE} with any channels "
                f"last, but {self.env.name}'s observations have shape {shapes}"
            )
        if self.network == "tabular" and not isinstance(space, Discrete):
            raise ValueError(
                f"network='tabular' needs Discrete observations, unlike {self.env.name}"
            )

    def _check_env(self) -> None:
        super()._check_env()
        if any(callable(getattr(self, name, None)) for name in ("network", "memory")):
            self.state_shapes()  # so that a faulty module fails now too

    @property
    def observer(self) -> Observer:
        return Observer(self.env, self.privileged)

    @property
    def has_hidden_layers(self) -> bool:
        return self.network not in ("linear", "tabular")

    @property
    def units(self) -> int:
        """About how many numbers a network computes for one sample."""
        return sum(self.hidden) + self.encoder_units

    @property
    def encoder_units(self) -> int:
        if callable(self.network):
            return 4 * self.env.observations.size + 512  # a guess
        shapes = cnn.image_shapes(self.env.observations) if self.network == "cnn" else []
        maps = [maps for shape in shapes for _, maps in cnn.layers_for(shape)]
        return sum(map(math.prod, maps))

    def actor_body(self, outputs: int) -> nn.Module:
        return self.body(self.observer.actor_space, outputs)

    def critic_body(self, outputs: int) -> nn.Module:
        return self.body(self.env.observations, outputs)

    def body(self, space: Space, outputs: int) -> nn.Module:
        """From the features of `space` to `outputs` numbers."""
        if not self.has_hidden_layers:
            return Linear(outputs)
        layers = [*self.encoder(space), self.mlp(self.hidden, outputs)]
        return layers[0] if len(layers) == 1 else nn.Sequential(layers)

    def encoder(self, space: Space) -> list[nn.Module]:
        """What comes before the hidden layers, if anything."""
        if callable(self.network):
            return [own.OwnEncoder(own.Pure("network", self.network), space)]
        return [CNN(space, jnp.dtype(self.precision))] if self.network == "cnn" else []

    def mlp(self, hidden: tuple[int, ...], outputs: int | None) -> MLP:
        return MLP(hidden, self.activation, outputs, self.layer_norm, jnp.dtype(self.precision))


def applied(module: nn.Module, params: PyTree, *inputs: Array | None) -> Any:
    return module.apply({"params": params}, *inputs)
