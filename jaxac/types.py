"""Names for the kinds of value that the package passes around."""

from typing import Any, TypeAlias

import jax

Array: TypeAlias = jax.Array
Key: TypeAlias = jax.Array
Scalar: TypeAlias = jax.Array | float
PyTree: TypeAlias = Any
Metrics: TypeAlias = dict[str, jax.Array]
