"""Converting Gymnasium's spaces to `Spaces`, and rejecting unsupported ones."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from tenuto.errors import UsageError
from tenuto.settings.schema import TaskSettings
from tenuto.tasks.actions import ActionBox, ActionChoice, ActionPositions, ActionSpace
from tenuto.tasks.spaces import Branch, Image, Member, Spaces
from tenuto.tasks.values import FLOAT32_MAX
from tenuto.tasks.wrappers import hash_frozen_statistics

MAX_CHANNELS, MIN_IMAGE_SIDE = 4, 16  # to distinguish images from other arrays
MAX_CHOICES, MAX_POSITIONS = 4096, 256


def read_spaces(env: gym.Env, settings: TaskSettings) -> Spaces:
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gym.Space):
            raise UsageError(
                f"The env has no Gymnasium {name}. Set self.{name} in its __init__, "
                "for example to gymnasium.spaces.Box(-1.0, 1.0, shape=(2,))."
            )
    action = _read_action_space(env.action_space)
    if settings.pixels:
        shape = (settings.image_size, settings.image_size, 3)
        members = [Member(path=(), shape=shape, image=Image(layout="hwc", rendered=True))]
    else:
        members = list(_iter_members(env.observation_space, (), (), settings.image_layout))
    image_names = [member.name for member in members if member.image]
    if image_names and len(members) > 1:
        raise UsageError(
            f"{image_names[0]} is an image, so it must be the only member of an observation. "
            "Keep it or the others, for example with gymnasium.wrappers.FilterObservation, or "
            "set task.image_layout to flat."
        )
    if not image_names and settings.image_layout in ("hwc", "chw"):
        raise UsageError(
            f"task.image_layout is {settings.image_layout}, but the observation has no Box with "
            "three axes. Remove the setting."
        )
    digests = hash_frozen_statistics(env)
    spaces = Spaces(observation=tuple(members), action=action, normalization_digests=digests)
    if not spaces.observation_size or not spaces.action_size:
        raise UsageError("The env has an empty space. Each space must have at least one element.")
    return spaces


def _iter_members(
    space: gym.Space, path: tuple[Any, ...], branches: tuple[Branch, ...], layout: str
) -> Iterator[Member]:
    make_member = partial(Member, path=path, branches=branches)
    name = make_member(shape=()).name
    if isinstance(space, gym.spaces.Dict):
        # Sorted, so that the order in which an env lists its keys does not matter.
        for key in sorted(space.spaces, key=str):
            yield from _iter_members(space[key], (*path, key), branches, layout)
    elif isinstance(space, gym.spaces.Tuple):
        for index, subspace in enumerate(space.spaces):
            yield from _iter_members(subspace, (*path, index), branches, layout)
    elif isinstance(space, gym.spaces.OneOf):  # its values are pairs (index, value)
        yield make_member(path=(*path, 0), shape=(), categories=(0, len(space.spaces)))
        for index, subspace in enumerate(space.spaces):
            branch = Branch(depth=len(path), index=index)
            yield from _iter_members(subspace, (*path, 1), (*branches, branch), layout)
    elif isinstance(space, gym.spaces.Discrete):
        yield make_member(shape=(), categories=(int(space.start), int(space.start) + int(space.n)))
    elif isinstance(space, gym.spaces.MultiDiscrete):
        starts, counts = space.start.ravel().tolist(), space.nvec.ravel().tolist()
        ranges = tuple((start, start + count) for start, count in zip(starts, counts, strict=True))
        yield make_member(shape=space.shape, element_ranges=ranges)
    elif isinstance(space, gym.spaces.Text):
        yield make_member(shape=(space.max_length,), characters=space.characters)
    elif isinstance(space, gym.spaces.Box):
        yield make_member(shape=space.shape, image=_detect_image(space, name, layout))
    elif isinstance(space, gym.spaces.MultiBinary):
        yield make_member(shape=space.shape)
    else:
        raise UsageError(
            f"{name} is a {type(space).__name__} space, which is not one of Gymnasium's fixed-size "
            "spaces. Convert it to a Box, for example with gymnasium.wrappers.TransformObservation."
        )


def _detect_image(space: gym.spaces.Box, name: str, layout: Any) -> Image | None:
    """Infer from the dtype, shape, bounds and `layout` whether `space` is an image."""
    shape, is_uint8 = space.shape, space.dtype == np.uint8
    if layout == "flat" or len(shape) < 2 or 0 in shape:
        return None
    max_pixel = 255.0 if is_uint8 and space.high.max() > 1 else float(space.high.max())
    has_pixel_range = space.low.min() >= 0 and max_pixel in (1, 255)
    if layout != "auto" and len(shape) == 3:
        if not has_pixel_range:
            raise UsageError(
                f"{name} ranges from {space.low.min():g} to {max_pixel:g}, but pixels must range "
                "from 0 to 1 or to 255. Rescale it, or remove task.image_layout."
            )
        return Image(layout=layout, white=max_pixel)
    if not has_pixel_range:
        return None
    is_image_sized = sorted(shape)[-2] >= MIN_IMAGE_SIDE
    if len(shape) == 2:
        return Image(layout="hw", white=max_pixel) if is_image_sized and max_pixel == 255 else None
    if len(shape) > 3:
        if is_uint8 and is_image_sized:
            raise UsageError(
                f"{name} has shape {shape}, like a stack of images. Tenuto stacks them itself: "
                "return single images, or set task.image_layout to flat."
            )
        return None
    channels_first = shape[0] <= MAX_CHANNELS
    channels_last = shape[2] <= MAX_CHANNELS
    if channels_first != channels_last and (is_uint8 or is_image_sized):
        return Image(layout="chw" if channels_first else "hwc", white=max_pixel)
    if is_uint8:
        raise UsageError(
            f"{name} is an image of shape {shape}, whose channel axis is ambiguous. "
            "Set task.image_layout to hwc (last) or chw (first), or to flat for a non-image."
        )
    return None


def _read_action_space(space: gym.Space) -> ActionSpace:
    if isinstance(space, gym.spaces.Discrete):
        if space.n > MAX_CHOICES:
            raise UsageError(
                f"The action space has {space.n:,} choices, and DQN takes up to {MAX_CHOICES:,}. "
                "Reduce their number, or use a Box of floats."
            )
        return ActionChoice(start=int(space.start), choices=int(space.n))
    if isinstance(space, gym.spaces.MultiBinary | gym.spaces.MultiDiscrete):
        return _read_positions(space)
    if not isinstance(space, gym.spaces.Box) or not np.issubdtype(space.dtype, np.floating):
        raise UsageError(
            f"The action space is {space}, but the methods need a Box of floats, a Discrete, a "
            "MultiBinary or a MultiDiscrete. Map one of those onto it, for example with "
            "gymnasium.wrappers.TransformAction."
        )
    low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
    # Many envs use the largest float32 in place of infinity.
    unbounded = np.flatnonzero(np.maximum(np.abs(low), np.abs(high)) >= FLOAT32_MAX)
    if unbounded.size:
        raise UsageError(
            f"The action space has infinite bounds in dimensions {unbounded.tolist()}. "
            "Give its Box a finite low and high that match the actuator's range."
        )
    dtype: Any = space.dtype.name
    return ActionBox(shape=space.shape, dtype=dtype, low=tuple(low), high=tuple(high))


def _read_positions(space: gym.spaces.MultiBinary | gym.spaces.MultiDiscrete) -> ActionPositions:
    if isinstance(space, gym.spaces.MultiDiscrete):
        counts, starts = tuple(space.nvec.ravel().tolist()), tuple(space.start.ravel().tolist())
    else:
        size = math.prod(space.shape)
        counts, starts = (2,) * size, (0,) * size
    if sum(counts) > MAX_POSITIONS:
        raise UsageError(
            f"The actuators have {sum(counts):,} positions in all, and Tenuto takes up to "
            f"{MAX_POSITIONS}. Reduce their number, or use a Box with limits.deadband."
        )
    dtype = np.dtype(space.dtype).name
    return ActionPositions(shape=space.shape, dtype=dtype, starts=starts, positions=counts)
