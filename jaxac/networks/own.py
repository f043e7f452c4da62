"""A user's Flax module, linen or NNX, as a network's first stage or as its memory."""

import contextlib
import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.errors import InvalidRngError
from jax.flatten_util import ravel_pytree

from jaxac.envs.spaces import Space, unflatten
from jaxac.networks.recurrent import unroll
from jaxac.types import Array, Key, PyTree

_NO_STATE = "jaxac trains parameters and keeps nothing else, so it has no batch norm or dropout"


def checked(name: str, module: Any) -> Any:
    """A linen module, an NNX module, or a function that makes one from `rngs`."""
    if isinstance(module, type) and issubclass(module, nn.Module):
        raise TypeError(f"{name} must be an instance: {module.__name__}(...), not the class")
    if not callable(module):
        raise TypeError(f"{name} must be a name or a Flax module, not {module!r}")
    if isinstance(module, nn.Module):
        try:
            hash(module)
        except TypeError:  # `jit` cannot compare arrays among its attributes, but a partial it can
            return functools.partial(_as_given, module)
        return module
    from flax import nnx

    if isinstance(module, nnx.Module):
        return nnx.clone(module)  # compiled code would not see a later change to the original
    try:
        inspect.signature(module).bind(rngs=None)
    except TypeError as error:
        raise TypeError(
            f"{name} must be a Flax module, or a function that makes one from `rngs` alone, such "
            f"as `lambda rngs: nnx.Linear(4, 32, rngs=rngs)`; but {error}"
        ) from None
    return module


def _as_given(module: nn.Module, *, rngs: Any) -> nn.Module:
    return module


@dataclasses.dataclass(frozen=True)
class Pure:
    """Either kind of module as two functions. `setting` is the keyword that it came by."""

    setting: str
    module: Any

    def init(self, key: Key, *args: PyTree) -> PyTree:
        module = self._made(key)
        if isinstance(module, nn.Module):
            with self._blamed(args):
                variables = dict(module.init(key, *args))
            for collection in variables.keys() - {"params"}:
                raise TypeError(f"{self.setting} has variables in {collection!r}; {_NO_STATE}")
            return nn.unbox(variables.get("params", {}))
        from flax import nnx

        if jax.tree.leaves(nnx.state(module, (nnx.BatchStat, nnx.RngState))):
            raise TypeError(f"{self.setting} has batch statistics or random state; {_NO_STATE}")
        return nnx.to_pure_dict(nnx.state(module, nnx.Param))

    def apply(self, weights: PyTree, *args: PyTree) -> PyTree:
        module = self._made(jax.random.key(0))
        if isinstance(module, nn.Module):
            with self._blamed(args):
                return module.apply({"params": weights}, *args)
        from flax import nnx

        graph, params, *constants = nnx.split(module, nnx.Param, ...)
        nnx.replace_by_pure_dict(params, weights)
        with self._blamed(args):
            return nnx.merge(graph, params, *constants)(*args)

    def first_carry(self) -> PyTree:
        """Of a recurrent cell, for one sequence. Flax's cells go by their own width."""
        key, shape = jax.random.key(0), (1, 1)
        cell = self._made(key)
        if isinstance(cell, nn.RNNCellBase):
            return cell.initialize_carry(key, shape)
        from flax import nnx

        if not isinstance(cell, nnx.RNNCellBase):
            raise TypeError(f"{self.setting} must be a name or a Flax RNNCellBase")
        return cell.initialize_carry(shape, nnx.Rngs(key))

    def _made(self, key: Key) -> Any:
        if isinstance(self.module, nn.Module):
            return self.module
        from flax import nnx

        if isinstance(self.module, nnx.Module):
            return nnx.clone(self.module)
        made = self.module(rngs=nnx.Rngs(key))
        if not isinstance(made, nn.Module | nnx.Module):
            raise TypeError(f"{self.setting}(rngs=...) must give an NNX module, not {made!r}")
        return made

    @contextlib.contextmanager
    def _blamed(self, args: PyTree) -> Iterator[None]:
        try:
            yield
        except InvalidRngError as error:
            raise TypeError(f"{self.setting} draws random numbers; {_NO_STATE}") from error
        except Exception as error:
            shapes = ", ".join(str(jax.tree.map(jnp.shape, arg)) for arg in args)
            error.add_note(f"This was raised in your {self.setting}, called on shapes {shapes}.")
            raise


def _bound(parent: nn.Module, own: Pure, *example: PyTree) -> Callable[..., PyTree]:
    shapes = jax.eval_shape(lambda: example)

    def init(key: Key) -> PyTree:
        return own.init(key, *jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes))

    return functools.partial(own.apply, parent.param("weights", init))


class OwnEncoder(nn.Module):
    """Gives the module a batch of observations in their own shapes, from the features of `space`.

    Features after those, such as a critic's action, pass by unchanged.
    """

    own: Pure
    space: Space

    @nn.compact
    def __call__(self, features: Array) -> Array:
        rows = features.reshape(-1, features.shape[-1])
        obs = unflatten(self.space, rows)
        outputs = _bound(self, self.own, obs)(obs)
        if not (isinstance(outputs, jax.Array) and outputs.shape[:1] == rows.shape[:1]):
            raise TypeError(
                f"{self.own.setting} must map a batch of observations to one array with a row of "
                f"features for each; jaxac adds the actor's and the critic's last layers. For a "
                f"batch of {rows.shape[0]} it gave {jax.tree.map(jnp.shape, outputs)}."
            )
        outputs = outputs.reshape(-1, math.prod(outputs.shape[1:]))
        joined = jnp.concatenate([outputs, rows[:, self.space.size :]], -1, dtype=jnp.float32)
        return joined.reshape(*features.shape[:-1], joined.shape[-1])


class OwnMemory(nn.Module):
    """A Flax recurrent cell. Its carry is kept less its first, so that episodes start at zero."""

    own: Pure

    @property
    def carry_size(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(self.own.first_carry)))

    @nn.compact
    def __call__(self, carry: Array, inputs: Array, starts: Array) -> tuple[Array, Array]:
        first, shaped = ravel_pytree(jax.tree.map(lambda x: x[0], self.own.first_carry()))
        cell = _bound(self, self.own, jax.vmap(shaped)(carry + first), inputs[0])

        def step(carry: Array, inputs: Array) -> tuple[Array, Array]:
            new, outputs = cell(jax.vmap(shaped)(carry + first), inputs)
            return jax.vmap(lambda one: ravel_pytree(one)[0])(new) - first, outputs

        return unroll(step, carry, inputs, starts)
