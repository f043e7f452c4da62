"""A whole rollout as one kernel, for environments whose state is a few numbers."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.extend import core

from jaxac.gpu import fused_mlp, lanes, tiles
from jaxac.gpu.lanes import Unsupported
from jaxac.gpu.layers import WIDEST_LAYER, Arithmetic, Layer
from jaxac.gpu.packing import Layout, Packed
from jaxac.gpu.tiles import Stored, span
from jaxac.types import Array, PyTree

# Few environments go in small blocks, which end sooner. Many go in large ones, which waste less.
_FEW_ENVS, _LARGE_BLOCK = 4096, 64


def scan(body: Callable[[PyTree, PyTree], PyTree], carry: PyTree, inputs: PyTree) -> PyTree:
    """`jax.lax.scan`, for a `body` that treats each environment alone. May be `Unsupported`."""
    num_envs = jax.tree.leaves(inputs)[0].shape[1]
    now = jax.tree.map(lambda x: x[0], inputs)
    layouts = [Layout(tree, num_envs) for tree in (carry, now, jax.eval_shape(body, carry, now)[1])]
    if not all(layout.is_complete for layout in layouts):
        raise Unsupported("an array is too large to pack")
    carries, nows, outputs = layouts

    def on_words(carry: Array, now: Array) -> tuple[Array, Array]:
        carry, output = body(carries.unpack(Packed(carry, [])), nows.unpack(Packed(now, [])))
        return carries.pack(carry).words, outputs.pack(output).words

    first, every_now = carries.pack(carry).words, jax.vmap(nows.pack)(inputs).words
    try:
        with fused_mlp.as_one_operation(True):
            traced = jax.make_jaxpr(on_words)(first[:, :1], every_now[0, :, :1])
    except (TypeError, ValueError) as error:
        raise Unsupported("the step is tied to the number of environments") from error
    last, history = _run(traced, first, every_now)
    return carries.unpack(Packed(last, [])), jax.vmap(outputs.unpack)(Packed(history, []))


def _run(traced: core.ClosedJaxpr, first: Array, inputs: Array) -> tuple[Array, Array]:
    """The last state and every output of a step that was traced on the words of one environment."""
    length, input_rows, num_envs = inputs.shape
    output_rows = traced.out_avals[1].shape[0]
    history = jax.ShapeDtypeStruct((length, output_rows, num_envs), jnp.uint32)
    shared = [jnp.asarray(x) for x in traced.consts]
    if history.size >= 2**31 or any(x.shape[1:] != (1,) for x in traced.out_avals):
        raise Unsupported("the rollout's shape")
    if any(x.dtype not in lanes.WORDS or not x.size for x in shared):
        raise Unsupported("a shared array's type")
    block = tiles.SHORTEST_SIDE if num_envs <= _FEW_ENVS else _LARGE_BLOCK

    def rollout(shared_refs: list[Any], first_ref: Any, inputs_ref: Any, out_refs: Any) -> None:
        envs = span(block, pl.program_id(0) * block)
        constants = [
            lanes.Shared(ref, x.shape, x.dtype) for ref, x in zip(shared_refs, shared, strict=True)
        ]
        rules = {fused_mlp.OPERATION.name: _mlp_rule(constants)}

        def rows(ref: Any, count: int, time: Array | int = 0) -> list[Stored]:
            return [Stored(ref, (num_envs,), (time * count + i) * num_envs) for i in range(count)]

        def load(rows: list[Stored]) -> list[Array]:
            return [row.load(envs) for row in rows]

        def store(rows: list[Stored], words: Any) -> None:
            for row, word in zip(rows, words, strict=True):
                row.store(word, envs)

        def step(time: Array, state: list[Array]) -> list[Array]:
            args = [
                lanes.of(x, (len(x), 1)) for x in (state, load(rows(inputs_ref, input_rows, time)))
            ]
            new_state, output = lanes.run(traced.jaxpr, [*constants, *args], block, rules)
            store(rows(out_refs[1], output_rows, time), output.flat)
            return list(new_state.flat)

        last = jax.lax.fori_loop(0, length, step, load(rows(first_ref, len(first))))
        store(rows(out_refs[0], len(first)), last)

    words = [x.astype(jnp.int32) if x.dtype == bool else x for x in shared]
    programs = pl.cdiv(num_envs, block)
    return tiles.launch(rollout, programs, [words, first, inputs], (first, history))


def _mlp_rule(constants: list[lanes.Shared]) -> Callable[..., lanes.Entries]:
    """Loads all that may be weights now, ahead of the loop. The compiler drops the rest."""
    loaded = {
        id(array): Stored(array.ref, array.shape).load()
        for array in constants
        if len(array.shape) in (1, 2) and max(array.shape) <= WIDEST_LAYER
    }

    def mlp(features: Any, *weights: Any, arithmetic: Arithmetic) -> lanes.Entries:
        is_own_row = isinstance(features, np.ndarray) and len(features) == 1
        if not (is_own_row and all(id(array) in loaded for array in weights)):
            raise Unsupported("a network that is not a fixed function of one environment")
        arrays = [loaded[id(array)] for array in weights]
        layers = list(map(Layer, arrays[::2], arrays[1::2]))
        outputs = arithmetic.outputs(_side_by_side(features[0]), layers)
        column, (count,) = span(outputs.shape[1])[None], weights[-2].shape
        columns = [jnp.where(column == i, outputs, 0).sum(1) for i in range(count)]
        return lanes.of(columns, (1, count))

    return mlp


def _side_by_side(columns: lanes.Entries) -> Array:
    position = span(tiles.side_for(len(columns)))[None]
    tile = jnp.zeros((len(columns[0]), position.size), jnp.float32)
    for i, column in enumerate(columns):
        tile = jnp.where(position == i, column[:, None], tile)
    return tile
