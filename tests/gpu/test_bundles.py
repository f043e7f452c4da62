import jax
import jax.numpy as jnp

from jaxac.gpu.bundles import bundler
from tests.probes import assert_same_bits


def test_arrays_of_one_label_and_type_share_a_vector_and_come_back_whole():
    floats, key = jnp.arange(6.0).reshape(2, 3), jax.random.key(0)
    tree = [floats, jnp.int32(7), jnp.float32(8), floats + 1, floats + 2, key, jnp.zeros(0)]
    bundle, unbundle = bundler(tree, ["a", "a", "a", "b", "", "a", "a"])
    assert [vector.size for vector in bundle(tree).vectors] == [7, 1, 6]
    assert_same_bits(unbundle(bundle(tree)), tree)
