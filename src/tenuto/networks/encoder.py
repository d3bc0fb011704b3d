"""DrQ-v2's image encoder: random shifts, convolutions and a trunk."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, UInt8

from tenuto.errors import UsageError
from tenuto.networks.convolution import (
    apply_cpu_first_layer,
    apply_cpu_layer,
    apply_native_first_layer,
    apply_native_layer,
)
from tenuto.networks.kernel import uses_cpu_kernels
from tenuto.networks.linear import Linear, make_parameter, sample_orthogonal_matrix
from tenuto.settings.schema import EncoderSettings

# On a CPU, images pass through all layers in chunks whose feature maps fit the cache.
CHUNK_BYTES = 400_000


def compute_moments(maps: Float[Array, "rows height width channels"]) -> list[Array]:
    """Return each channel's sum and centroid, of order 1, so that learning generalises in space."""
    row_count, height, width, channels = maps.shape
    coordinates = np.meshgrid(np.linspace(-2, 2, height), np.linspace(-2, 2, width), indexing="ij")
    x = maps.reshape(row_count, -1, channels)
    mass = x.sum(1)
    centre = [
        (x * axis.reshape(1, -1, 1).astype("f4")).sum(1) / (mass + 0.1) for axis in coordinates
    ]
    return [mass / 4, *centre]


class Encoder(eqx.Module):
    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    settings: EncoderSettings = eqx.field(static=True)
    shapes: tuple[tuple[int, int, int], ...] = eqx.field(static=True)  # the input, then each map

    def __init__(
        self, settings: EncoderSettings, stack_shape: tuple[int, ...], rng: np.random.Generator
    ) -> None:
        """`stack_shape` is the shape of an observation: images, height, width, channels."""
        layers = settings.channels, settings.kernels, settings.strides
        if len({len(values) for values in layers}) > 1:
            raise UsageError(
                "encoder.channels, encoder.kernels and encoder.strides need one number per layer, "
                f"and they are {', '.join(map(str, map(list, layers)))}. Set all three."
            )
        image_count, image_height, image_width, channel_count = stack_shape
        shapes, weights = [(image_height, image_width, image_count * channel_count)], []
        for outputs, kernel, stride in zip(*layers, strict=True):
            height, width, inputs = shapes[-1]
            if min(height, width) < kernel:
                raise UsageError(
                    f"Images of {image_height}×{image_width} are too small for the encoder. "
                    "Use larger ones, or lower encoder.kernels and encoder.strides."
                )
            matrix = math.sqrt(2) * sample_orthogonal_matrix(kernel * kernel * inputs, outputs, rng)
            weights.append(make_parameter(matrix.reshape(kernel, kernel, inputs, outputs)))
            shapes.append(
                ((height - kernel) // stride + 1, (width - kernel) // stride + 1, outputs)
            )
        self.weights = tuple(weights)
        self.biases = tuple(make_parameter(np.zeros(size)) for size in settings.channels)
        self.settings, self.shapes = settings, tuple(shapes)

    @property
    def size(self) -> int:
        height, width, channels = self.shapes[-1]
        moment_count = 3 if self.settings.moments else 0
        return (height * width + moment_count) * channels

    def __call__(
        self, stacks: UInt8[Array, "*batch images height width channels"], key: PRNGKeyArray | None
    ) -> Float[Array, "*batch size"]:
        """With a key, each stack gets a random shift, which all its images share."""
        batch, max_shift = stacks.shape[:-4], self.settings.shift
        stacks = stacks.reshape(-1, *stacks.shape[-4:])
        row_count = len(stacks)
        shifts = (
            None
            if key is None
            else jax.random.randint(key, (row_count, 2), -max_shift, max_shift + 1)
        )
        on_cpu = uses_cpu_kernels()
        apply_first_layer = apply_cpu_first_layer if on_cpu else apply_native_first_layer
        apply_layer = apply_cpu_layer if on_cpu else apply_native_layer
        weights = (self._get_first_weight(stacks.shape[-1]), *self.weights[1:])
        first_params, *other_params = zip(weights, self.biases, self.settings.strides, strict=True)

        def convolve(stacks: Array, shifts: Array | None) -> Array:
            x = apply_first_layer(
                jnp.moveaxis(stacks, 1, 3).reshape(-1, *self.shapes[0]), shifts, *first_params
            )
            for params in other_params:
                x = apply_layer(x, *params)
            flat = x.reshape(len(x), -1)
            return (
                jnp.concatenate([*compute_moments(x), flat], -1) if self.settings.moments else flat
            )

        max_chunk_size = max(1, CHUNK_BYTES // (4 * max(map(math.prod, self.shapes))))
        chunk_size = max(size for size in range(1, max_chunk_size + 1) if row_count % size == 0)
        if not on_cpu or chunk_size == row_count:
            return convolve(stacks, shifts).reshape(*batch, -1)
        chunks = jax.tree.map(lambda x: x.reshape(-1, chunk_size, *x.shape[1:]), (stacks, shifts))
        return jax.lax.map(lambda inputs: convolve(*inputs), chunks).reshape(*batch, -1)

    def _get_first_weight(self, channels: int) -> Array:
        """With `contrast` c, the layer reads c·(each difference of images) and c·(the last image).

        Differences isolate the moving pixels. The map is linear, so it is applied to the weights,
        which are fewer than the pixels.
        """
        if not self.settings.contrast:
            return self.weights[0]
        weight = self.settings.contrast * self.weights[0]
        difference_weight, image_weight = weight[:, :, :-channels], weight[:, :, -channels:]
        delayed_weight = jnp.concatenate([jnp.zeros_like(image_weight), difference_weight], 2)
        return delayed_weight + jnp.concatenate([-difference_weight, image_weight], 2)


class Trunk(eqx.Module):
    """Linear, LayerNorm, tanh."""

    linear: Linear
    scale: Array
    offset: Array

    def __init__(self, inputs: int, outputs: int, rng: np.random.Generator) -> None:
        self.linear = Linear(inputs, outputs, rng, orthogonal=True)
        self.scale = make_parameter(np.ones(outputs))
        self.offset = make_parameter(np.zeros(outputs))

    def __call__(self, maps: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        x = self.linear(maps.reshape(-1, maps.shape[-1]))
        x = (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
        return jnp.tanh(x * self.scale[None] + self.offset[None]).reshape(*maps.shape[:-1], -1)
