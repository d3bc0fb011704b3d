"""3×3 convolutions in half the multiplications: F(4, 3) along the height (Lavin and Gray, 2016).

Four rows of output are Aᵀ[(G w) ⋆ (Bᵀ d)], where d is six rows of input and ⋆ convolves along
the width. Whole rows are combined, so the transforms vectorise. Axes: row, height, width, channel.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tenuto.networks.patches import convolve, extract_patches, sum_outer_products

BT = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
AT = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]], "f4"
)


def _multiply_matrix(matrix: np.ndarray, parts: Sequence[Array] | Array) -> list[Array]:
    terms = ([float(c) * part for c, part in zip(row, parts, strict=True) if c] for row in matrix)
    return [sum(rest, first) for first, *rest in terms]


def _get_tile_rows(x: Array, count: int) -> list[Array]:
    """Return the first `count` rows of each tile. Tiles start four rows apart."""
    x = jnp.pad(x, ((0, 0), (0, max(count - x.shape[1], (count - x.shape[1]) % 4)), (0, 0), (0, 0)))
    return [x[:, i : x.shape[1] - count + i + 1 : 4] for i in range(count)]


def convolve_3x3(x: Array, weight: Array) -> Array:
    pairs = zip(
        _multiply_matrix(BT, _get_tile_rows(x, 6)), _multiply_matrix(G, weight), strict=True
    )
    products = [convolve(rows, taps[None], 1)[:, :, None] for rows, taps in pairs]
    first, *rest = (AT[:, k].reshape(1, 1, 4, 1, 1) * m for k, m in enumerate(products))
    y = jnp.asarray(sum(rest, first))
    return y.reshape(len(y), -1, *y.shape[3:])[:, : x.shape[1] - 2]


def compute_input_gradient(dy: Array, weight: Array) -> Array:
    return convolve_3x3(
        jnp.pad(dy, ((0, 0), (2, 2), (2, 2), (0, 0))), weight[::-1, ::-1].swapaxes(2, 3)
    )


def compute_weight_gradient(x: Array, dy: Array) -> Array:
    pairs = zip(
        _multiply_matrix(BT, _get_tile_rows(x, 6)),
        _multiply_matrix(AT.T, _get_tile_rows(dy, 4)),
        strict=True,
    )
    products = [sum_outer_products(extract_patches(rows, (1, 3), 1), dm) for rows, dm in pairs]
    return jnp.stack(_multiply_matrix(G.T, products)).reshape(3, 3, x.shape[-1], dy.shape[-1])
