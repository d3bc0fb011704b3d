"""Unpadded convolutions, and their inputs as patches. Axes: row, height, width, channel."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, UInt8

from tenuto.networks.kernel import compile_as_one_kernel


def convolve(x: Array, weight: Array, stride: int) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, weight, (stride, stride), "VALID", dimension_numbers=layout)


def extract_patches(x: Array, kernel: tuple[int, int], stride: int) -> Array:
    """Return each output pixel's receptive field, as channels in the weight's order."""
    height, width = x.shape[1] - kernel[0] + 1, x.shape[2] - kernel[1] + 1
    taps = [
        lax.slice(
            x, (0, i, j, 0), (len(x), i + height, j + width, x.shape[3]), (1, stride, stride, 1)
        )
        for i in range(kernel[0])
        for j in range(kernel[1])
    ]
    return jnp.concatenate(taps, -1)


def sum_outer_products(x: Array, y: Array) -> Array:
    """Return xᵀy, summed over all pixels."""
    return (y.reshape(-1, y.shape[-1]).T @ x.reshape(-1, x.shape[-1])).T


def extract_shifted_patches(
    images: UInt8[Array, "rows height width channels"],
    shifts: Int[Array, "rows 2"],
    kernel: int = 1,
    stride: int = 1,
) -> UInt8[Array, "rows _ _ _"]:
    """Return the patches of `images`, each offset by its row of `shifts`, with edge padding.

    With `kernel` 1 these are the shifted images.
    """
    row_count, height, width, channels = images.shape

    def get_indices(axis: int, length: int) -> Array:
        taps = jnp.arange(0, length - kernel + 1, stride)[:, None] + jnp.arange(kernel)[None]
        return jnp.clip(taps[None] + shifts[:, axis, None, None], 0, length - 1)

    y = get_indices(0, height) + height * jnp.arange(row_count)[:, None, None]
    pixels = width * y[:, :, None, :, None] + get_indices(1, width)[:, None, :, None, :]
    return _gather_pixels(images.reshape(-1, channels), pixels).reshape(*pixels.shape[:3], -1)


@compile_as_one_kernel  # fused with the reshapes around it, this copy is ten times slower
def _gather_pixels(pixels: Array, indices: Array) -> Array:
    return pixels.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
