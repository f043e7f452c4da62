"""Networks in two stages, for on-policy agents: a torso, shared or with a memory, and heads."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxac import checks
from jaxac.agents.learner import Learner
from jaxac.agents.networked import applied, name_or_module
from jaxac.agents.settings import static
from jaxac.envs.spaces import Space
from jaxac.features import Features
from jaxac.networks import MEMORIES, Torso, own
from jaxac.types import Array, Key, PyTree


class WithTorsos(Learner):
    """A torso's parameters lie with its owner's. The actor owns a shared one."""

    memory: Any = static(
        None,
        checks.optional(name_or_module(MEMORIES)),
        f"{', '.join(MEMORIES)}, or a Flax recurrent cell",
        parse=str,
    )
    memory_size: int = static(64, checks.count, "units of a named memory", parse=float)
    shared_torso: bool = static(
        False, checks.flag, "actor and critic share all but their last layers", parse=bool
    )

    def check(self) -> None:
        if self.torso_owners and not self.has_hidden_layers:
            name = "shared_torso" if self.memory is None else "memory"
            raise ValueError(f"{name} is not used with network={self.network!r}")
        if not isinstance(self.memory, str) and self.memory_size != WithTorsos.memory_size:
            raise ValueError(f"memory_size is used only with memory={', '.join(MEMORIES)}")
        if self.shared_torso and not self.has_critic:
            raise ValueError("shared_torso is not used by an agent with no critic")
        if self.shared_torso and self.privileged:
            raise ValueError(
                f"a shared torso would show the actor the privileged entries {self.privileged}; "
                "set shared_torso=False or privileged=()"
            )
        super().check()

    @property
    def torso_owners(self) -> tuple[str, ...]:
        """The network that acts comes first."""
        owners = ("actor",) * self.has_actor + ("critic",) * self.has_critic
        if self.shared_torso:
            return owners[:1]
        return () if self.memory is None else owners

    @property
    def carry_size(self) -> int:
        return 0 if self.memory is None else len(self.torso_owners) * self._memory.carry_size

    @property
    def units(self) -> int:
        return super().units + 6 * self.carry_size

    def new_params(self, actor_key: Key, critic_key: Key, features: Features) -> dict[str, PyTree]:
        if not self.torso_owners:
            return super().new_params(actor_key, critic_key, features)
        actor_key, critic_key, *keys = jax.random.split(actor_key, 4)
        first = self.first_carry()
        params = {}
        for i, (owner, torso, carry, inputs) in enumerate(self._torsos(features, first)):
            variables = torso.init(keys[i], *_as_sequences(carry, inputs, None))
            params[owner] = {"torso": variables.get("params", {})}
        heads = super().new_params(actor_key, critic_key, self.encode(params, features, first)[0])
        return {name: head | params.get(name, {}) for name, head in heads.items()}

    def encode(
        self, params: PyTree, features: Features, carry: Array | None, starts: Array | None = None
    ) -> tuple[Features, Array | None]:
        outputs, carries = [], []
        for owner, torso, own_carry, inputs in self._torsos(features, carry):
            sequences = _as_sequences(own_carry, inputs, starts)
            new_carry, encoded = applied(torso, params[owner]["torso"], *sequences)
            outputs.append(encoded.reshape(*inputs.shape[:-1], encoded.shape[-1]))
            carries.append(new_carry)
        if outputs:
            features = features._replace(actor=outputs[0], critic=outputs[-1])
        return features, None if carry is None else jnp.hstack(carries).reshape(carry.shape)

    def body(self, space: Space, outputs: int) -> nn.Module:
        if not self.torso_owners:
            return super().body(space, outputs)
        return self.mlp(self.hidden[self._torso_depth :], outputs)

    def _torsos(
        self, features: Features, carry: Array | None
    ) -> list[tuple[str, Torso, Array | None, Array]]:
        """Each one's owner and module, its part of the carry, and its input."""
        owners, hidden = self.torso_owners, self.hidden[: self._torso_depth]
        carries = [None] if carry is None else jnp.split(carry, len(owners), -1)
        spaces = self.observer.actor_space, self.env.observations
        top = [self.mlp(hidden, None)] if hidden else []
        torsos = [Torso([*self.encoder(space), *top], self._memory) for space in spaces]
        return list(zip(owners, torsos, carries, (features.actor, features.critic), strict=False))

    @property
    def _torso_depth(self) -> int:
        """The last hidden layer comes after a memory, to combine what it holds."""
        return len(self.hidden) if self.memory is None else len(self.hidden[:-1])

    @property
    def _memory(self) -> Any:
        if isinstance(self.memory, str):
            return MEMORIES[self.memory](self.memory_size, jnp.dtype(self.precision))
        return None if self.memory is None else own.OwnMemory(own.Pure("memory", self.memory))


def _as_sequences(
    carry: Array | None, inputs: Array, starts: Array | None
) -> tuple[Array | None, Array, Array]:
    """With one axis for time and one for the batch. Without `starts`, there is a single step."""
    if starts is None:
        starts = jnp.zeros((1, *inputs.shape[:-1]), bool)
    shape = starts.shape[0], math.prod(starts.shape[1:])
    carry = None if carry is None else carry.reshape(-1, carry.shape[-1])
    return carry, inputs.reshape(*shape, inputs.shape[-1]), starts.reshape(shape)
