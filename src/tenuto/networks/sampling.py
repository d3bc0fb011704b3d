"""Random sampling. Flat bit arrays in one kernel compile much faster than JAX's samplers."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Key, PRNGKeyArray

from tenuto.networks.kernel import compile_as_one_kernel


@compile_as_one_kernel
def split(key: PRNGKeyArray, *, count: int = 2) -> Key[Array, "count"]:
    return jax.random.split(key, count)


def derive_key(key: PRNGKeyArray, index: int = 0) -> PRNGKeyArray:
    """Return a key that no split of `key` gives, so that using it changes no other sample."""
    return jax.random.fold_in(key, 2**31 + index)


@compile_as_one_kernel
def _uniform(key: PRNGKeyArray, *, size: int) -> Array:
    """Sample from (0, 1). It uses arithmetic, since few ONNX runtimes support bit casts."""
    return (jax.random.bits(key, (size,), jnp.uint32) >> 9).astype(jnp.float32) * 2**-23 + 2**-24


@compile_as_one_kernel
def sample_integers(key: PRNGKeyArray, index: Array, *, shape: tuple[int, ...]) -> Array:
    """Return the `index`-th array of uniform non-negative int32 values of `key`."""
    bits = jax.random.bits(jax.random.fold_in(key, index), (math.prod(shape),), jnp.uint32)
    return (bits >> 1).astype(jnp.int32).reshape(shape)


def uniform(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    return _uniform(key, size=math.prod(shape)).reshape(shape)


def normal(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    # Transformed outside the kernel, where XLA vectorises it.
    uniform = _uniform(key, size=math.prod(shape))
    return (math.sqrt(2) * jax.lax.erf_inv(2 * uniform - 1)).reshape(shape)


def bernoulli(key: PRNGKeyArray, p: Array) -> Array:
    return uniform(key, p.shape) < p
