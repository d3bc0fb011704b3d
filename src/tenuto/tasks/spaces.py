"""A task's spaces as serializable data, and the encoding of observations for the agent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any, Literal

import numpy as np
from pydantic import NonNegativeInt

from tenuto.errors import UsageError
from tenuto.settings.schema import FrozenModel
from tenuto.tasks.actions import ActionBox, ActionChoice, ActionPositions, ActionSpace
from tenuto.tasks.values import to_finite_array

TEXT_PADDING = -1  # fills a Text's array of code points up to its max_length


class Image(FrozenModel):
    """The format of an image observation."""

    layout: Literal["hwc", "chw", "hw"]
    white: float = 255  # the maximum pixel value
    rendered: bool = False  # True if it comes from `render()` and must be resized

    def scale_pixels(self, values: Any) -> tuple[Any, Any]:
        """Return float32 `values` scaled and rounded to 0..255, and which of them are in range."""
        scaled = values * (255 / self.white)
        return scaled.round(), (scaled >= -0.5) & (scaled < 255.5)


class Branch(FrozenModel):
    """One alternative of a OneOf space that contains a member."""

    depth: NonNegativeInt  # the OneOf is at `member.path[:depth]`
    index: NonNegativeInt


@dataclass(eq=False)  # compared by identity, since Pydantic compares cached properties
class OneHotEncoding:
    """Output `i` is 1 if the element at `element_indices[i]` equals `values[i]`."""

    element_indices: np.ndarray
    values: np.ndarray

    def encode(self, elements: Any) -> Any:
        """Return the boolean encoding of `elements`, whose last axis is the flat member."""
        indices = self.element_indices
        return (elements[indices] if elements.ndim == 1 else elements[:, indices]) == self.values


class Member(FrozenModel):
    """One array of an observation."""

    path: tuple[str | int, ...]  # its Dict keys and tuple indices
    shape: tuple[NonNegativeInt, ...]
    categories: tuple[int, int] | None = None  # a Discrete's start and stop
    element_ranges: tuple[tuple[int, int], ...] | None = None  # the same for a MultiDiscrete, flat
    characters: str | None = None  # a Text's charset
    branches: tuple[Branch, ...] = ()  # unless all are selected, the member is encoded as zeros
    image: Image | None = None

    @cached_property
    def name(self) -> str:
        if self.image and self.image.rendered:
            return "the rendered image"
        return _format_path(self.path)

    @property
    def size(self) -> int:
        categories = self._list_categories()
        return sum(map(len, categories)) if categories else math.prod(self.shape)

    @cached_property
    def one_hot(self) -> OneHotEncoding | None:
        """The encoding of a Discrete, MultiDiscrete or Text member. None for other members."""
        if not (categories := self._list_categories()):
            return None
        element_indices = np.repeat(np.arange(len(categories)), [*map(len, categories)])
        return OneHotEncoding(element_indices, np.concatenate(categories).astype(np.float32))

    def _list_categories(self) -> list[Sequence[int]]:
        """Return the valid values of each element, or an empty list if not categorical."""
        if self.characters is not None:
            return [(*map(ord, self.characters), TEXT_PADDING)] * self.shape[0]
        ranges = (self.categories,) if self.categories else self.element_ranges or ()
        return [range(start, stop) for start, stop in ranges]

    def format_categories(self) -> str:
        if self.characters is not None:
            return f"the charset {self.characters!r}"
        return ", ".join(map(str, self._list_categories()))

    def is_selected(self, observation: Any) -> bool:
        """Return whether every OneOf around this member holds the alternative that contains it."""
        return all(
            _get_item(observation, (*self.path[: branch.depth], 0)) == branch.index
            for branch in self.branches
        )

    def pick(self, observation: Any) -> Any:
        """Return this member's raw value: code points for a Text, and zeros if not selected."""
        if self.branches and not self.is_selected(observation):
            return np.zeros(self.shape)
        value = _get_item(observation, self.path)
        if self.characters is None:
            return value
        [max_length] = self.shape
        if not isinstance(value, str) or len(value) > max_length:
            raise UsageError(f"{self.name} is {value!r:.60}, not a str of length <= {max_length}")
        return [*map(ord, value), *[TEXT_PADDING] * (max_length - len(value))]

    def read(self, observation: Any) -> np.ndarray:
        """Extract, validate and encode this member. The result is flat unless it is an image."""
        if self.branches and not self.is_selected(observation):
            return np.zeros(self.size, np.float32)
        value = self.pick(observation)
        if self.image:
            return self._read_image(value, self.image)
        values = to_finite_array(value, self.shape, np.float32, self.name)
        if self.one_hot is None:
            return values
        encoded = self.one_hot.encode(values)
        if np.count_nonzero(encoded) != values.size:
            actual = _get_item(observation, self.path)
            raise UsageError(f"{self.name} is {actual}, not in {self.format_categories()}")
        return encoded.astype(np.float32)

    def extract_array(self, observation: Any, batch_shape: tuple[int, ...], xp: Any) -> Any:
        """Return this member as an `xp` array of float32, or of uint8 for such an image."""
        value, shape = _get_item(observation, self.path), (*batch_shape, *self.shape)
        try:
            array = xp.asarray(value)
            if not (self.image and array.dtype == np.uint8):
                array = array.astype(np.float32)
        except (TypeError, ValueError):
            raise UsageError(f"{self.name} is {value!r:.60}, not an array of numbers") from None
        if array.shape != shape and not array.size == math.prod(shape) == math.prod(batch_shape):
            raise UsageError(f"{self.name} has shape {array.shape}, but {shape} is expected")
        return array.reshape(shape)

    def encode(self, array: Any, xp: Any) -> tuple[Any, Any]:
        """Return `read`'s result for `array`, and a vector that is finite where `read` accepts it.

        `array` may have one leading batch axis. The vector costs an exported model fewer nodes
        than a boolean would, because it is checked together with the model's state.
        """
        batch_shape = array.shape[: array.ndim - len(self.shape)]
        if self.image and array.dtype == np.uint8 and self.image.white == 255:
            return channels_last(array, self.image), xp.zeros((*batch_shape, 1))
        if self.image:
            pixels, is_in_range = self.image.scale_pixels(array.astype(np.float32))
            encoded = channels_last(pixels.astype(np.uint8), self.image)
            is_valid = is_in_range.all(tuple(range(len(batch_shape), array.ndim)))
        else:
            elements = array.reshape(*batch_shape, math.prod(self.shape))
            if self.one_hot is None:
                return elements, elements
            encoded = self.one_hot.encode(elements).astype(np.float32)
            is_valid = encoded.sum(-1) == elements.shape[-1]
        return encoded, xp.where(is_valid, 0, np.inf)[..., None]

    def __str__(self) -> str:
        if self.categories:
            return f"{self.name} in {self.format_categories()}"
        suffix = f" in {self.format_categories()}" if self.one_hot else ""
        return f"{self.name} of shape {self.shape}{suffix}"

    def _read_image(self, value: Any, image: Image) -> np.ndarray:
        """Return a uint8 copy of `value` with shape (height, width, channels)."""
        if image.rendered:
            return _resize_image(value, self.shape)
        is_uint8 = getattr(value, "dtype", None) == np.uint8 and image.white == 255
        if not is_uint8 or value.shape != self.shape:
            values = to_finite_array(value, self.shape, np.float32, self.name)
            pixels, is_in_range = image.scale_pixels(values)
            if not is_in_range.all():
                raise UsageError(f"{self.name} has pixels outside 0 to {image.white:g}")
            value = pixels.reshape(self.shape)
        return np.array(channels_last(np.asarray(value), image), np.uint8, order="C")


def _format_path(path: tuple[str | int, ...]) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def _get_item(observation: Any, path: tuple[str | int, ...]) -> Any:
    try:
        for key in path:
            observation = observation[key]
    except (KeyError, IndexError, TypeError):
        raise UsageError(f"{_format_path(path)} is missing") from None
    return observation


def channels_last(array: Any, image: Image) -> Any:
    """Return the axes (height, width, channels), after at most one batch axis."""
    if image.layout == "chw":
        return array.transpose((1, 2, 0) if array.ndim == 3 else (0, 2, 3, 1))
    return array.reshape(*array.shape, 1) if image.layout == "hw" else array


def _resize_image(value: Any, shape: tuple[int, ...]) -> np.ndarray:
    from PIL.Image import Resampling, fromarray

    array = np.asarray(value)
    if array.dtype.kind == "i" and (array.astype(np.uint8) == array).all():  # e.g. parsed from JSON
        array = array.astype(np.uint8)
    if array.dtype != np.uint8 or array.shape[2:] not in ((3,), (4,)) or not array.size:
        actual = "None" if value is None else f"{array.dtype} of shape {array.shape}"
        raise UsageError(f"the rendered image is {actual}, not uint8 of shape (height, width, 3)")
    # A box filter averages all source pixels, so thin lines are preserved.
    return np.array(fromarray(array[..., :3]).resize((shape[1], shape[0]), Resampling.BOX))


class Spaces(FrozenModel):
    """The observation and action spaces of a task, as stored in `run.json`."""

    observation: tuple[Member, ...]
    action: ActionSpace
    # Of the env's frozen NormalizeObservation wrappers. None in runs before format 6.
    normalization_digests: tuple[str, ...] | None = None

    @property
    def observation_size(self) -> int:
        return sum(member.size for member in self.observation)

    @property
    def action_size(self) -> int:
        return len(self.action.low) if isinstance(self.action, ActionBox) else len(self.counts)

    @property
    def choices(self) -> int:
        """The size of a Discrete action space, or 0 for other spaces."""
        return self.action.choices if isinstance(self.action, ActionChoice) else 0

    @property
    def positions(self) -> tuple[int, ...]:
        """The value count per actuator of a MultiBinary or MultiDiscrete space, else empty."""
        return self.action.positions if isinstance(self.action, ActionPositions) else ()

    @property
    def counts(self) -> tuple[int, ...]:
        """The value count per action dimension, or empty for continuous actions."""
        return (self.choices,) if self.choices else self.positions

    @property
    def image(self) -> Image | None:
        """The image format, or None for vectors. An image is always the only member."""
        return self.observation[0].image

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """The shape of the array that `read` returns."""
        if self.image is None:
            return (self.observation_size,)
        return channels_last(np.empty(self.observation[0].shape, bool), self.image).shape

    def read(self, observation: Any) -> np.ndarray:
        """Return a new float32 vector or uint8 image, so that the env may reuse its buffer."""
        parts = [member.read(observation) for member in self.observation]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def encode(
        self, observation: Any, batch_shape: tuple[int, ...] = (), xp: Any = None
    ) -> tuple[Any, Any]:
        """Return `read`'s result and whether `read` would accept the values. It can be traced.

        `xp` is the array namespace, by default `jax.numpy`. With NumPy, every array of
        `observation` may have the leading `batch_shape`. A wrong shape raises UsageError.
        """
        xp = xp or import_module("jax.numpy")
        arrays = [member.extract_array(observation, batch_shape, xp) for member in self.observation]
        encoded, check_values = self.encode_members(arrays, xp)
        return encoded, xp.isfinite(check_values).all(-1)

    def encode_members(self, arrays: Sequence[Any], xp: Any) -> tuple[Any, Any]:
        """Apply `Member.encode` to one array per member, and concatenate both results."""
        pairs = list(zip(self.observation, arrays, strict=True))
        arrays_by_path = {(member.path, member.branches): array for member, array in pairs}
        parts, check_parts = [], []
        for member, array in pairs:
            part, check_part = member.encode(array, xp)
            for level, branch in enumerate(member.branches):
                index = arrays_by_path[(*member.path[: branch.depth], 0), member.branches[:level]]
                is_selected = index == branch.index
                part = xp.where(is_selected, part, 0)
                check_part = xp.where(is_selected, check_part, 0)
            parts.append(part)
            check_parts.append(check_part)
        return xp.concatenate(parts, axis=-1), xp.concatenate(check_parts, axis=-1)

    def __str__(self) -> str:
        return f"{', '.join(map(str, self.observation))}; {self.action}"
