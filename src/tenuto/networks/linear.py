"""Plain and noisy linear layers. NumPy initialises them, since JAX would compile per shape."""

from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, Float, PRNGKeyArray

from tenuto.networks import sampling
from tenuto.networks.roles import Role

INITIAL_SIGMA = 0.1


def make_parameter(values: Any) -> Array:
    """Return `values` as a float32 array with its own buffer, which an update may donate."""
    return jax.device_put(np.array(values, np.float32))


def sample_orthogonal_matrix(rows: int, columns: int, rng: np.random.Generator) -> np.ndarray:
    """Sample uniformly among the semi-orthogonal matrices (Saxe et al., 2014)."""
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diag(r))
    return q if rows >= columns else q.T


class Linear(eqx.Module):
    weight: Array
    bias: Array

    def __init__(
        self, inputs: int, outputs: int, rng: np.random.Generator, orthogonal: bool = False
    ) -> None:
        if orthogonal:
            weight, bias = sample_orthogonal_matrix(inputs, outputs, rng), np.zeros(outputs)
        else:
            bound = inputs**-0.5
            weight, bias = (rng.uniform(-bound, bound, s) for s in ((inputs, outputs), outputs))
        self.weight, self.bias = make_parameter(weight), make_parameter(bias)

    def __call__(self, x: Float[Array, "rows inputs"]) -> Float[Array, "rows outputs"]:
        return x @ self.weight + self.bias[None]


class NoisyLinear(Linear):
    """w = μ_w + σ_w·f(ξ_in)f(ξ_out)ᵀ and b = μ_b + σ_b·f(ξ_out) (Fortunato et al., 2018)."""

    weight_spread: Array
    bias_spread: Array
    noise: Array  # ξ_in, then ξ_out
    field_roles: ClassVar = {"noise": Role.STATE}

    def __init__(self, inputs: int, outputs: int, rng: np.random.Generator) -> None:
        super().__init__(inputs, outputs, rng)
        self.weight_spread = make_parameter(
            np.full((inputs, outputs), INITIAL_SIGMA * inputs**-0.5)
        )
        self.bias_spread = make_parameter(np.full(outputs, INITIAL_SIGMA * outputs**-0.5))
        self.noise = make_parameter(rng.standard_normal(inputs + outputs))

    def __call__(self, x: Float[Array, "rows inputs"]) -> Float[Array, "rows outputs"]:
        xi = stop_gradient(self.noise)
        f_in, f_out = jnp.split(jnp.sign(xi) * jnp.sqrt(jnp.abs(xi)), [len(self.weight)])
        weight = self.weight + self.weight_spread * jnp.outer(f_in, f_out)
        return x @ weight + (self.bias + self.bias_spread * f_out)[None]


def _replace_noise[T](tree: T, get_noise: Callable[[int, Array], Array]) -> T:
    nodes, structure = jax.tree.flatten(tree, is_leaf=lambda x: isinstance(x, NoisyLinear))
    for index, node in enumerate(nodes):
        if isinstance(node, NoisyLinear):
            nodes[index] = eqx.tree_at(
                lambda layer: layer.noise, node, get_noise(index, node.noise)
            )
    return jax.tree.unflatten(structure, nodes)


def resample_noise[T](tree: T, key: PRNGKeyArray) -> T:
    """Resample the noise of each `NoisyLinear` in `tree`."""
    return _replace_noise(
        tree, lambda i, old: sampling.normal(jax.random.fold_in(key, i), old.shape)
    )


def zero_noise[T](tree: T) -> T:
    return _replace_noise(tree, lambda _, old: jnp.zeros_like(old))
