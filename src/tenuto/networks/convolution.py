"""Convolutional layers with bias and ReLU, with variants for accelerators and for CPUs.

XLA's CPU backend has a fast forward convolution. Its weight gradient is several times slower, and
100 times slower inside a loop, so the CPU variants compute all gradients as matrix products.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from tenuto.networks import winograd
from tenuto.networks.patches import (
    convolve,
    extract_patches,
    extract_shifted_patches,
    sum_outer_products,
)


def center_pixels(pixels: Array) -> Array:
    return pixels.astype(jnp.float32) * (1 / 255) - 0.5


def _activate(y: Array, bias: Array) -> Array:
    return jax.nn.relu(y + bias[None, None, None])


def apply_native_layer(x: Array, weight: Array, bias: Array, stride: int) -> Array:
    return _activate(convolve(x, weight, stride), bias)


def apply_native_first_layer(
    images: Array, shifts: Array | None, weight: Array, bias: Array, stride: int
) -> Array:
    shifted = images if shifts is None else extract_shifted_patches(images, shifts)
    return apply_native_layer(center_pixels(shifted), weight, bias, stride)


@jax.checkpoint  # saves the uint8 input for the backward pass, instead of its float32 copy
def _project(pixels: Array, weight: Array) -> Array:
    rows = center_pixels(pixels).reshape(-1, pixels.shape[-1])
    return (rows @ weight.reshape(-1, weight.shape[-1])).reshape(*pixels.shape[:-1], -1)


def apply_cpu_first_layer(
    images: Array, shifts: Array | None, weight: Array, bias: Array, stride: int
) -> Array:
    """The random shift copies the pixels, so the same copy also extracts the patches."""
    shifts = jnp.zeros((len(images), 2), jnp.int32) if shifts is None else shifts
    pixels = extract_shifted_patches(images, shifts, len(weight), stride)
    return _activate(_project(pixels, weight), bias)


def _supports_winograd(weight: Array, stride: int) -> bool:
    return len(weight) == 3 and stride == 1


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def apply_cpu_layer(x: Array, weight: Array, bias: Array, stride: int) -> Array:
    if _supports_winograd(weight, stride):
        return _activate(winograd.convolve_3x3(x, weight), bias)
    return apply_native_layer(x, weight, bias, stride)


def _forward(x: Array, weight: Array, bias: Array, stride: int) -> tuple[Array, Any]:
    y = apply_cpu_layer(x, weight, bias, stride)
    return y, (x, weight, y)


def _backward(stride: int, residuals: Any, dy: Array) -> tuple[Array, Array, Array]:
    x, weight, y = residuals
    dy = jnp.where(y > 0, dy, 0)
    if _supports_winograd(weight, stride):
        dx, d_weight = (
            winograd.compute_input_gradient(dy, weight),
            winograd.compute_weight_gradient(x, dy),
        )
    else:
        input_patches, patches_vjp = jax.vjp(
            lambda x: extract_patches(x, (len(weight), len(weight)), stride), x
        )
        (dx,) = patches_vjp(dy @ weight.reshape(-1, weight.shape[-1]).T)
        d_weight = sum_outer_products(input_patches, dy).reshape(weight.shape)
    return dx, d_weight, dy.sum((0, 1, 2))


apply_cpu_layer.defvjp(_forward, _backward)
