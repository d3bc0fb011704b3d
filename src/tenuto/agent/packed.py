"""Small pytrees as one float32 array, since each array that leaves `jit` costs a transfer."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp


@dataclass(frozen=True)
class PackedLayout:
    structure: Any
    leaf_types: tuple[tuple[tuple[int, ...], Any], ...]  # each leaf's shape and dtype

    @cached_property
    def indices(self) -> Any:
        """The tree with each leaf's index or slice on the last axis of the data."""
        indices, start = list[int | slice](), 0
        for shape, _ in self.leaf_types:
            indices.append(slice(start, start + math.prod(shape)) if shape else start)
            start += math.prod(shape)
        return jax.tree.unflatten(self.structure, indices)


@jax.tree_util.register_dataclass
@dataclass(slots=True)
class Packed[T]:
    """`data` has any batch axes, and then the leaves side by side."""

    data: Any
    layout: PackedLayout = field(metadata={"static": True})

    @classmethod
    def from_tree(cls, tree: T, batch_shape: tuple[int, ...] = ()) -> Self:
        leaves, structure = jax.tree.flatten(tree)
        flat = [leaf.reshape(*batch_shape, -1).astype(jnp.float32) for leaf in leaves]
        leaf_types = tuple((leaf.shape[len(batch_shape) :], leaf.dtype) for leaf in leaves)
        return cls(jnp.concatenate(flat, -1), PackedLayout(structure, leaf_types))

    def with_data(self, data: Any) -> Self:
        return type(self)(data, self.layout)

    def get(self, field_name: str) -> Any:
        """Return one field of a NamedTuple as a float32 view, which is cheaper than `unpack`."""
        return self.data[..., getattr(self.layout.indices, field_name)]

    def unpack(self) -> T:
        """The leaves are NumPy or JAX arrays, as `data` is."""
        layout = self.layout
        leaves = (
            self.data[..., index].reshape(self.data.shape[:-1] + shape).astype(dtype)
            for index, (shape, dtype) in zip(
                jax.tree.leaves(layout.indices), layout.leaf_types, strict=True
            )
        )
        return jax.tree.unflatten(layout.structure, leaves)
