"""A ReLU network that takes any leading batch axes."""

from collections.abc import Sequence
from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tenuto.networks.linear import Linear, NoisyLinear

MIN_SPLIT_WIDTH = 64


def concatenate_inputs(inputs: Sequence[Array], batch: tuple[int, ...]) -> Float[Array, "rows _"]:
    x = jnp.concatenate([jnp.broadcast_to(part, (*batch, part.shape[-1])) for part in inputs], -1)
    return x.reshape(-1, x.shape[-1])


class MLP(eqx.Module):
    layers: tuple[Linear, ...]
    norm: bool = eqx.field(static=True)

    def __init__(
        self,
        sizes: Sequence[int],
        rng: np.random.Generator,
        norm: bool = False,
        orthogonal: bool = False,
        noisy: bool = False,
    ) -> None:
        """`noisy` puts weight noise on the last two layers."""
        plain_layer_count = len(sizes) - 1 - (2 if noisy else 0)
        self.layers = tuple(
            Linear(*shape, rng, orthogonal)
            if index < plain_layer_count
            else NoisyLinear(*shape, rng)
            for index, shape in enumerate(pairwise(sizes))
        )
        self.norm = norm

    def __call__(self, *inputs: Float[Array, "*#batch _"]) -> Float[Array, "*batch outputs"]:
        """Apply the network to its inputs, joined along the last axis."""
        batch = np.broadcast_shapes(*(part.shape[:-1] for part in inputs))
        x = self._apply_first_layer(inputs, batch)
        for index in range(1, len(self.layers)):
            if self.norm:
                x = x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6)
            x = self._apply_layer(index, jax.nn.relu(x))
        return x.reshape(*batch, -1)

    def _apply_first_layer(
        self, inputs: Sequence[Array], batch: tuple[int, ...]
    ) -> Float[Array, "rows _"]:
        """Apply the first layer, with a separate matrix product for a wide state input.

        SDAR's masks then share that product, and the gradient of an action does not compute it.
        """
        (state, *others), layer = inputs, self.layers[0]
        width = state.shape[-1]
        if width < MIN_SPLIT_WIDTH or not (batch and others) or type(layer) is not Linear:
            return self._apply_layer(0, concatenate_inputs(inputs, batch))
        state_weight, other_weight = jnp.split(layer.weight, [width])
        shared = concatenate_inputs([state @ state_weight], batch)
        return shared + concatenate_inputs(others, batch) @ other_weight + layer.bias[None]

    def _apply_layer(self, index: int, x: Float[Array, "rows _"]) -> Float[Array, "rows _"]:
        return self.layers[index](x)
