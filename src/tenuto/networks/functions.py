"""Scalar functions, in forms that XLA's CPU backend vectorises."""

import jax
import jax.numpy as jnp
from jaxtyping import Array


@jax.custom_jvp
def softplus(x: Array) -> Array:
    """log(1 + eˣ) to an absolute error of 1e-7. JAX's own calls libm once per element."""
    return jnp.maximum(x, 0) + jnp.log(1 + jnp.exp(-jnp.abs(x)))


softplus.defjvps(lambda tangent, _, x: tangent * (jnp.tanh(x / 2) + 1) / 2)


def bernoulli_entropy(logits: Array) -> Array:
    return softplus(logits) - jax.nn.sigmoid(logits) * logits


def bernoulli_entropy_at(p: Array) -> Array:
    """Return the entropy of a Bernoulli distribution with probability `p` in (0, 1)."""
    return -p * jnp.log(p) - (1 - p) * jnp.log(1 - p)


def linear_decay(start: float, end: float, steps: int, step: Array) -> Array:
    """Interpolate from `start` at step 0 to `end` at `steps`, and return `end` after that."""
    return start + (end - start) * jnp.minimum(step / float(steps), 1)
