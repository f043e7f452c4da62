import numpy as np
import pytest
from scipy import stats

import jaxac


@pytest.mark.parametrize("count", [7, 20])
def test_the_interquartile_mean_and_its_interval_agree_with_scipy(count):
    scores = np.random.default_rng(1).normal(size=(3, count))
    iqm, low, high = jaxac.interquartile_mean(scores)
    np.testing.assert_allclose(iqm, stats.trim_mean(scores, 0.25, -1))

    def statistic(x, axis):
        return stats.trim_mean(x, 0.25, axis)

    bounds = stats.bootstrap([scores], statistic, axis=-1, method="percentile", rng=2)
    np.testing.assert_allclose([low, high], bounds.confidence_interval, atol=0.1)


def test_a_failed_run_gives_no_score_and_a_single_run_no_interval():
    assert np.isnan(jaxac.interquartile_mean([1, 2, 3, 4, np.nan])).all()
    np.testing.assert_array_equal(jaxac.interquartile_mean([3]), [3, np.nan, np.nan])
