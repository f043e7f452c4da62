import jax
import numpy as np
import pytest

from jaxac.networks.orthogonal import each_orthonormal, orthonormal


def reflected_one_by_one(normals):
    """Column k is where the reflections up to the kth take the kth axis."""
    rows, columns = normals.shape
    q, signs = np.eye(rows), np.sign(normals.diagonal())
    for k, column in enumerate(np.tril(normals).T):
        mirror = column + signs[k] * np.linalg.norm(column) * np.eye(rows)[k]
        q -= 2 * np.outer(q @ mirror, mirror) / (mirror @ mirror)
    return -signs * q[:, :columns]


@pytest.mark.parametrize("shapes", [[(64, 64), (300, 300), (400, 3), (5, 5), (1, 1)], [(150, 99)]])
def test_each_is_a_product_of_reflections(shapes):
    matrices = [np.random.default_rng(0).normal(size=shape) for shape in shapes]
    found = jax.jit(each_orthonormal)([np.float32(normals) for normals in matrices])
    for normals, q in zip(matrices, found, strict=True):
        np.testing.assert_allclose(q, reflected_one_by_one(normals), atol=1e-5)
        np.testing.assert_allclose(q.T @ q, np.eye(q.shape[1]), atol=1e-5)


def test_has_the_moments_of_a_uniformly_random_orthogonal_matrix():
    normals = jax.random.normal(jax.random.key(0), (20_000, 4, 4))
    q = np.asarray(jax.jit(jax.vmap(orthonormal))(normals))
    np.testing.assert_allclose(np.cov(q.reshape(-1, 16).T), np.eye(16) / 4, atol=0.01)
    np.testing.assert_allclose(q.mean(0), 0, atol=0.02)
    np.testing.assert_allclose((q**4).mean(0), 3 / (4 * 6), atol=0.01)
    assert abs(np.linalg.det(q).mean()) < 0.03
