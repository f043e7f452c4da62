"""The kernel for an MLP's gradients. It computes the activations again, and stores none."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.flatten_util import ravel_pytree

from jaxac.gpu import tiles
from jaxac.gpu.layers import Arithmetic, Layer, as_vector, load, stored_in
from jaxac.gpu.tiles import Blocks, Stored
from jaxac.networks.matmul import product
from jaxac.types import Array, PyTree

# Two programs for each of an H100's 132 multiprocessors.
_BLOCK_ROWS, _MOST_PROGRAMS = 64, 264
_TENSOR_CORE_ROWS = 64


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Wanted:
    """Which gradients."""

    layers: bool = True
    rows: bool = True


def backward(
    arithmetic: Arithmetic, layers: list[Layer], rows: Array, cotangent: Array, wanted: Wanted
) -> tuple[list[Layer] | None, Array | None]:
    """Each program sums the gradient over its own rows, and XLA then sums over the programs."""
    blocks = Blocks.of(len(rows), _BLOCK_ROWS, _MOST_PROGRAMS)
    vector = as_vector(layers)

    def mlp_backward(vector_ref: Any, rows_ref: Any, cotangent_ref: Any, out_refs: Any) -> None:
        loaded, rows_of = load(stored_in([vector_ref], layers)), blocks.indexer()

        def gradients(at: Array) -> tuple[list[Layer], Array]:
            x, g = Stored(rows_ref, rows.shape), Stored(cotangent_ref, cotangent.shape)
            return _block_gradients(arithmetic, loaded, x.load(at), g.load(at))

        def add(block: Array, totals: PyTree) -> PyTree:
            by_layers, by_rows = gradients(rows_of(block))
            if wanted.rows:
                Stored(out_refs[1], rows.shape).store(by_rows, rows_of(block))
            return jax.tree.map(jnp.add, totals, by_layers) if wanted.layers else None

        zeros = jax.tree.map(jnp.zeros_like, gradients(rows_of(0))[0]) if wanted.layers else None
        totals = jax.lax.fori_loop(0, blocks.each, add, zeros)
        if wanted.layers:
            own = stored_in([out_refs[0]], layers, pl.program_id(0) * vector.size)
            for (bias, kernel), total, layer in zip(own, totals, loaded, strict=True):
                bias.store(total.bias.sum(1) / total.bias.shape[1])
                if kernel is not None:
                    kernel.store(total.kernel.T if _widens(layer) else total.kernel)

    sums = jax.ShapeDtypeStruct((blocks.programs, vector.size), jnp.float32)
    like = sums if wanted.layers else None, rows if wanted.rows else None
    inputs = vector, rows, cotangent
    found, by_rows = tiles.launch(mlp_backward, blocks.programs, inputs, like)
    return ravel_pytree(layers)[1](found.sum(0)) if wanted.layers else None, by_rows


def _block_gradients(
    arithmetic: Arithmetic, layers: list[Layer], x: Array, g: Array
) -> tuple[list[Layer], Array]:
    """By the layers and by `x`, given the gradient `g` by the outputs.

    A sum over rows is a product with its wider side first, which is the form that tensor cores
    take. So a kernel's gradient may be transposed, and a bias's comes in identical columns.
    """
    inputs, pull_backs = [x], [lambda g: (g,)]
    for layer in layers[:-1]:
        x, pull_back = jax.vjp(arithmetic.activate, arithmetic.affine(x, layer))
        inputs, pull_backs = [x, *inputs], [pull_back, *pull_backs]

    def over_rows(a: Array, b: Array) -> Array:
        return product(a.T, b, arithmetic.dtype)

    ones, by_layers = jnp.ones((len(x), tiles.SHORTEST_SIDE), jnp.float32), []
    for layer, x, pull_back in zip(layers[::-1], inputs, pull_backs, strict=True):
        by_bias = over_rows(g, ones) if g.shape[1] >= _TENSOR_CORE_ROWS else g.sum(0)[:, None]
        by_kernel = None
        if layer.kernel is not None:
            by_kernel = over_rows(g, x) if _widens(layer) else over_rows(x, g)
            g = product(g, layer.kernel.T, arithmetic.dtype)
        by_layers.append(Layer(by_bias, by_kernel))
        (g,) = pull_back(g)
    return by_layers[::-1], g


def _widens(layer: Layer) -> bool:
    return layer.kernel.shape[0] < layer.kernel.shape[1]
