import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jaxac
from jaxac import vectors
from jaxac.host import saved
from jaxac.storage.arrays import to_arrays
from jaxac.storage.checkpoints import Checkpoint
from tests.probes import pick, tiny


@pytest.mark.parametrize("runs", [None, 3])
def test_moments_that_were_saved_as_one_vector_are_restored_array_by_array(runs, monkeypatch):
    agent, key, random = tiny(hidden=(3, 5)), jax.random.key(0), np.random.default_rng(0)
    joined = jax.tree.map(
        lambda x: random.normal(size=x.shape).astype(x.dtype) if x.dtype == np.float32 else None,
        saved.shapes(agent, key, runs).opt_state,
    )
    state = jaxac.init(agent, key)
    state = state if runs is None else jax.vmap(lambda _: state)(np.arange(runs))
    arrays = to_arrays({"state": state}) | to_arrays({"state": {"opt_state": joined}})

    monkeypatch.setattr(vectors, "_MOST_JOINED", 0)
    jax.clear_caches()
    like = saved.shapes(agent, key, runs)
    restored = saved.restored_state(like, Checkpoint(arrays, 0, [], True), "state", pytest.fail)
    jax.clear_caches()

    found, expected = (x["actor"][0].nu for x in (restored.opt_state, joined))
    found, expected = (found, expected) if runs is None else pick((found, expected), 1)
    assert len(jax.tree.leaves(found)) == 6
    np.testing.assert_array_equal(ravel_pytree(found)[0], expected)
