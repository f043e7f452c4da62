import numpy as np
import pytest

from jaxac.networks.orthogonal import gram_schmidt, orthonormal


@pytest.mark.parametrize("function", [gram_schmidt, orthonormal])
@pytest.mark.parametrize("shape", [(64, 64), (400, 3), (5, 1)])
def test_gives_the_q_whose_r_has_a_positive_diagonal(function, shape):
    matrix = np.random.default_rng(0).normal(size=shape)
    q, r = np.linalg.qr(matrix)
    np.testing.assert_allclose(function(np.float32(matrix)), q * np.sign(np.diag(r)), atol=1e-4)
