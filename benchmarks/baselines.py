"""Work that rejax cannot do, each timed beside `fit` with one thing done in the usual way."""

from dataclasses import replace
from unittest import mock

import flax.linen as nn

from benchmarks.sides import SIDES, Side, jaxac_on_all_devices
from benchmarks.workloads import PPO


def with_flax_cell(work: PPO) -> Side:
    """Flax's cell of the same kind and size, with all of its products inside the loop over time."""
    cell = {"gru": nn.GRUCell, "lstm": nn.OptimizedLSTMCell, "mingru": nn.GRUCell}[work.memory]
    return jaxac_on_all_devices(replace(work, memory=cell(64)))


def with_a_reset_on_every_step(work: PPO) -> Side:
    """As suites' own wrappers do it. The episodes are the same."""
    from jaxac import starts

    mock.patch.object(starts, "only_for_ended", starts.at_every_step).start()
    return jaxac_on_all_devices(work)


ALL_SIDES = {**SIDES, "Flax's cell": with_flax_cell, "reset every step": with_a_reset_on_every_step}
