"""An MLP as two kernels, forward and backward, whose activations never reach the GPU's memory."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton
from jax.extend import core
from jax.flatten_util import ravel_pytree

from jaxac.gpu import tiles
from jaxac.gpu.tiles import Stored, span
from jaxac.networks.matmul import product
from jaxac.types import Array, PyTree

# The backward kernel holds the weights' gradients in registers, and these fill them.
_WIDEST_LAYER, _MOST_LAYERS, _WIDEST_INPUT = 64, 3, 32
_ROWS_IN_A_BLOCK = 64
# Enough to fill an H100, for each of the two kernels.
_FORWARD_PROGRAMS, _BACKWARD_PROGRAMS = 1056, 264
_FEWEST_BLOCKS = 2
_ONES, _WARPS, _FROWS = 64, 4, 64
# With few rows, the forward kernel reads a wide input itself, so many columns at a time.
_FEW_ROWS, _COLUMNS_AT_A_TIME = 64, 128

# While a rollout is traced to become one kernel, an MLP is this one operation.
as_one_operation = jax.make_user_context(False)
OPERATION = core.Primitive("jaxac_mlp")
OPERATION.def_abstract_eval(lambda x, *weights, **_: x.update(shape=(x.shape[0], weights[-2].size)))


class Layer(NamedTuple):
    bias: Any
    kernel: Any  # None if the input has been multiplied already


@dataclasses.dataclass(frozen=True)
class Arithmetic:
    """What a network does with tiles."""

    activate: Callable[[Array], Array]
    dtype: Any

    def affine(self, x: Array, layer: Layer) -> Array:
        return (x if layer.kernel is None else product(x, layer.kernel, self.dtype)) + layer.bias

    def outputs(self, x: Array, layers: Sequence[Layer]) -> Array:
        for layer in layers[:-1]:
            x = self.activate(self.affine(x, layer))
        return self.affine(x, layers[-1])


@jax.custom_jvp
def tanh(x: Array) -> Array:
    """One instruction, which rounds no more than the next matrix product will."""
    return jnp.tanh(x) if tiles.interpreting.value else triton.approx_tanh(x)


tanh.defjvps(lambda dx, y, x: dx * (1 - y * y))


def fits(widths: Sequence[int], rows: Array, needs_whole_tiles: bool) -> bool:
    """`needs_whole_tiles` is for an activation that looks at a whole row, and so at its padding."""
    hidden = widths[1:-1]
    if needs_whole_tiles and any(width != tiles.side_for(width) for width in hidden):
        return False
    is_addressable = 0 < len(rows) * _WIDEST_LAYER < 2**31
    return is_addressable and 0 < len(hidden) < _MOST_LAYERS and max(widths[1:]) <= _WIDEST_LAYER


def apply(arithmetic: Arithmetic, layers: list[Layer], rows: Array) -> Array:
    if as_one_operation.value:
        return OPERATION.bind(rows, *jax.tree.leaves(layers), arithmetic=arithmetic)
    if rows.shape[1] > _WIDEST_INPUT and len(rows) > _FEW_ROWS:
        rows, layers = _first_product(arithmetic, layers, rows)
    return _mlp(arithmetic, layers, rows)


def _first_product(arithmetic: Arithmetic, layers: list[Layer], rows: Array) -> PyTree:
    """XLA makes a wide first product, and its derivative. The kernels go on from there."""
    (bias, kernel), *others = layers
    return product(rows, kernel, arithmetic.dtype), [Layer(bias, None), *others]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _mlp(arithmetic: Arithmetic, layers: list[Layer], rows: Array) -> Array:
    return _forward(arithmetic, layers, jax.tree.leaves(layers), rows)


def _forward(
    arithmetic: Arithmetic, layers: list[Layer], weights: list[Array], rows: Array
) -> Array:
    """`weights` are the arrays of `layers`, or one vector of them all."""
    blocks = _Blocks.of(len(rows), _FORWARD_PROGRAMS, _FROWS)
    if len(rows) <= _FEW_ROWS:
        blocks = _Blocks(tiles.SHORTEST_SIDE, 1, pl.cdiv(len(rows), tiles.SHORTEST_SIDE))
    like = jax.ShapeDtypeStruct((len(rows), layers[-1].bias.size), jnp.float32)

    def mlp_forward(weight_refs: list[Any], rows_ref: Any, out_ref: Any) -> None:
        inputs, stored, wide = Stored(rows_ref, rows.shape), _stored(weight_refs, layers), None
        if _has_wide_kernel(layers):
            wide, stored[0] = stored[0].kernel, stored[0]._replace(kernel=None)
        loaded, first = load(stored), blocks.first_row()

        def first_product(at: Array, wide: Stored) -> Array:
            starts = range(0, wide.shape[0], _COLUMNS_AT_A_TIME)
            parts = (span(_COLUMNS_AT_A_TIME, start) for start in starts)
            terms = (product(inputs.load(at, i), wide.load(i), arithmetic.dtype) for i in parts)
            return functools.reduce(jnp.add, terms)

        @pl.loop(0, blocks.each)
        def _(block: Array) -> None:
            at = span(blocks.rows, first + block * blocks.rows)
            x = inputs.load(at) if wide is None else first_product(at, wide)
            Stored(out_ref, like.shape).store(arithmetic.outputs(x, loaded), at)

    return tiles.launch(mlp_forward, blocks.programs, [weights, rows], like)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Wanted:
    """Which gradients."""

    layers: bool
    rows: bool


def _mlp_with_residuals(arithmetic: Arithmetic, *args: PyTree) -> tuple[Array, PyTree]:
    wanted = _Wanted(*(any(x.perturbed for x in jax.tree.leaves(arg)) for arg in args))
    layers, rows = jax.custom_derivatives.custom_vjp_primal_tree_values(args)
    # These are slices of the optimiser's vector. XLA makes them one slice, and so one copy.
    vector = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(layers)])
    return _forward(arithmetic, layers, [vector], rows), (layers, vector, rows, wanted)


def _mlp_pull_back(arithmetic: Arithmetic, residuals: PyTree, cotangent: Array) -> PyTree:
    layers, vector, rows, wanted = residuals
    if not _has_wide_kernel(layers):
        return _backward(arithmetic, layers, vector, rows, cotangent, wanted)
    (rows, layers), pull_back = jax.vjp(functools.partial(_first_product, arithmetic), layers, rows)
    vector = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(layers)])
    found = _backward(arithmetic, layers, vector, rows, cotangent, _Wanted(True, True))
    return pull_back(found[::-1])


_mlp.defvjp(_mlp_with_residuals, _mlp_pull_back, symbolic_zeros=True)


def _backward(
    arithmetic: Arithmetic,
    layers: list[Layer],
    vector: Array,
    rows: Array,
    cotangent: Array,
    wanted: _Wanted,
) -> tuple[list[Layer] | None, Array | None]:
    """Each program sums the gradient over its own rows, and XLA then sums over the programs."""
    blocks = _Blocks.of(len(rows), _BACKWARD_PROGRAMS, _ROWS_IN_A_BLOCK)

    def mlp_backward(vector_ref: Any, rows_ref: Any, cotangent_ref: Any, out_refs: Any) -> None:
        loaded, first = load(_stored([vector_ref], layers)), blocks.first_row()

        def gradients(block: Array | int) -> tuple[PyTree, Array, Array]:
            at = span(blocks.rows, first + block * blocks.rows)
            x, g = (
                Stored(rows_ref, rows.shape).load(at),
                Stored(cotangent_ref, cotangent.shape).load(at),
            )
            return *_block_gradients(arithmetic, loaded, x, g), at

        def add(block: Array, totals: PyTree) -> PyTree:
            by_layers, by_rows, at = gradients(block)
            if wanted.rows:
                Stored(out_refs[1], rows.shape).store(by_rows, at)
            return jax.tree.map(jnp.add, totals, by_layers) if wanted.layers else None

        zeros = jax.tree.map(jnp.zeros_like, gradients(0)[0]) if wanted.layers else None
        totals = jax.lax.fori_loop(0, blocks.each, add, zeros)
        if wanted.layers:
            own = _stored([out_refs[0]], layers, pl.program_id(0) * vector.size)
            for (bias, kernel), total, layer in zip(own, totals, loaded, strict=True):
                bias.store(total.bias.sum(1) / total.bias.shape[1])
                if kernel is not None:
                    kernel.store(total.kernel.T if _widens(layer) else total.kernel)

    sums = jax.ShapeDtypeStruct((blocks.programs, vector.size), jnp.float32)
    like = sums if wanted.layers else None, rows if wanted.rows else None
    sums, by_rows = tiles.launch(
        mlp_backward, blocks.programs, [vector, rows, cotangent], like, _WARPS
    )
    return ravel_pytree(layers)[1](sums.sum(0)) if wanted.layers else None, by_rows


def _block_gradients(
    arithmetic: Arithmetic, layers: list[Layer], x: Array, g: Array
) -> tuple[list[Layer], Array]:
    """By the layers and by `x`, given the gradient `g` by the outputs.

    Sums over rows are products, wider side first, which is the form that tensor cores take.
    """
    inputs, pull_backs = [x], [lambda g: (g,)]
    for layer in layers[:-1]:
        x, pull_back = jax.vjp(arithmetic.activate, arithmetic.affine(x, layer))
        inputs, pull_backs = [x, *inputs], [pull_back, *pull_backs]

    def over_rows(a: Array, b: Array) -> Array:
        return product(a.T, b, arithmetic.dtype)

    ones, by_layers = jnp.ones((len(x), tiles.SHORTEST_SIDE), jnp.float32), []
    for layer, x, pull_back in zip(layers[::-1], inputs, pull_backs, strict=True):
        by_layer = Layer(over_rows(g, ones) if g.shape[1] == _ONES else g.sum(0)[:, None], None)
        if layer.kernel is not None:
            by_layer = by_layer._replace(
                kernel=over_rows(g, x) if _widens(layer) else over_rows(x, g)
            )
            g = product(g, layer.kernel.T, arithmetic.dtype)
        by_layers.append(by_layer)
        (g,) = pull_back(g)
    return by_layers[::-1], g


class _Blocks(NamedTuple):
    rows: int
    each: int  # in one program
    programs: int

    @classmethod
    def of(cls, rows: int, most_programs: int, most: int) -> "_Blocks":
        size = min(tiles.side_for(rows), most)
        count = pl.cdiv(rows, size)
        each = min(max(pl.cdiv(count, most_programs), _FEWEST_BLOCKS), count)
        return cls(size, each, pl.cdiv(count, each))

    def first_row(self) -> Array:
        return pl.program_id(0) * self.each * self.rows


def load(stored: list[Layer]) -> list[Layer]:
    return [Layer(bias.load()[None], kernel and kernel.load()) for bias, kernel in stored]


def _stored(refs: list[Any], layers: list[Layer], offset: Array | int = 0) -> list[Layer]:
    leaves, structure = jax.tree.flatten(layers)
    if len(refs) > 1:
        return structure.unflatten(map(Stored, refs, (leaf.shape for leaf in leaves)))
    starts = itertools.accumulate((leaf.size for leaf in leaves), initial=offset)
    return structure.unflatten(
        Stored(refs[0], x.shape, at) for x, at in zip(leaves, starts, strict=False)
    )


def _has_wide_kernel(layers: list[Layer]) -> bool:
    return layers[0].kernel is not None and len(layers[0].kernel) > _WIDEST_INPUT


def _widens(layer: Layer) -> bool:
    return layer.kernel.shape[0] < layer.kernel.shape[1]
