import jax
import numpy as np
import pytest
import scipy.stats

from jaxac.shuffle import permutations

KEY = jax.random.key(0)


@pytest.mark.parametrize("size", [1, 2, 7, 512, 1000, 65_537])
def test_every_row_is_a_permutation(size):
    assert (np.sort(permutations(KEY, 3, size)) == np.arange(size)).all()


def test_all_orders_of_a_small_batch_are_equally_likely():
    _, counts = np.unique(permutations(KEY, 24_000, 5), axis=0, return_counts=True)
    assert len(counts) == 120
    assert scipy.stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("size", [512, 600])
@pytest.mark.parametrize("distance", [1, 4, 256])
def test_neighbours_land_in_independent_minibatches(size, distance):
    minibatch = np.argsort(permutations(KEY, 8_000, size)) // (size // 4)
    pairs = np.bincount(4 * minibatch[:, 3] + minibatch[:, 3 + distance], minlength=16)
    chance = (size / 4 - np.eye(4).ravel()) / (size - 1) / 4
    assert scipy.stats.chisquare(pairs, 8_000 * chance).pvalue > 1e-3


def test_one_large_shuffle_spreads_every_stretch_of_time_over_all_minibatches():
    order = np.asarray(permutations(KEY, 1, 65_536)).reshape(8, -1)
    table = [np.bincount(minibatch // 2048) for minibatch in order]
    assert scipy.stats.chi2_contingency(table).pvalue > 1e-3
