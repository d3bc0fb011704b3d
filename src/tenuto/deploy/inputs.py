"""An exported file's observation inputs, and the way from them to what the policy sees."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tenuto.tasks.spaces import TEXT_PADDING, Spaces

FRACTION_BITS = 22  # of the weights in Pillow's resizing of bytes


class Port(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    meaning: str


def observation_ports(spaces: Spaces, example: Any) -> list[Port]:
    """A port per member. The example tells the size of a rendered image, and an image's type."""
    ports = []
    for member in spaces.observation:
        shape, dtype, meaning = member.shape, "float32", f"{member.name}, as the env gives it"
        if member.image:
            picture = np.asarray(member.pick(example))
            shape = picture.shape if member.image.rendered else shape
            if member.image.rendered or picture.dtype == np.uint8:
                dtype = "uint8"
        if member.characters is not None:
            meaning = f"{member.name}, as Unicode code points padded with {TEXT_PADDING}"
        elif member.one_hot:
            kind = "a whole number" if member.categories else "whole numbers"
            meaning += f": {kind} in {member.format_categories()}"
        keys = list(member.path)
        for branch in member.branches:
            index_port = ".".join(map(str, ("observation", *keys[: branch.depth], 0)))
            meaning += f"; ignored unless {index_port} is {branch.index}"
            keys[branch.depth] = f"option{branch.index}"
        ports.append(Port(".".join(map(str, ("observation", *keys))), shape, dtype, meaning))
    return ports


def read(spaces: Spaces, raw: list[Array]) -> tuple[Array, Array]:
    """Return the encoded observation, and a vector that is finite unless `Spaces.read` raises."""
    if spaces.image and spaces.image.rendered:
        raw = [_resize_image(raw[0][..., :3], spaces.stored_shape)]
    return spaces.encode_members(raw, jnp)


def _resize_image(image: Array, shape: tuple[int, ...]) -> Array:
    """Pillow's box filter to the bit: across and then down, each time rounded to bytes."""
    from PIL.Image import Resampling, fromarray

    for axis in (1, 0):
        if (side := image.shape[axis]) != shape[axis]:
            identity = fromarray(np.eye(side, dtype=np.float32))
            covers = np.asarray(identity.resize((shape[axis], side), Resampling.BOX)) > 0
            sums = jnp.moveaxis(image, axis, -1).astype(jnp.float32) @ covers.astype(np.float32)
            weights = np.round(2**FRACTION_BITS / covers.sum(0)).astype(np.int32)
            scaled = sums.astype(jnp.int32) * weights[None, None] + 2 ** (FRACTION_BITS - 1)
            image = jnp.moveaxis(scaled // 2**FRACTION_BITS, -1, axis)
    return image.astype(jnp.uint8)
