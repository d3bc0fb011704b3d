"""Batch renormalization (Ioffe, 2017), as CrossQ uses it.

A layer in training mode appends each batch's moments to a recorder, which the update returns beside
the loss. So a rule's loss handles no state, however often it calls the network.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state
from jax.lax import rsqrt, stop_gradient
from jaxtyping import Array, Float

from tenuto.networks.linear import make_parameter
from tenuto.networks.mlp import MLP, concatenate_inputs
from tenuto.networks.roles import Role

DECAY, EPSILON, MAX_RATIO, MAX_SHIFT = 0.99, 1e-3, 3.0, 5.0
Moments = list[tuple[Array, Array]]  # the mean and variance of each batch


class Statistics(NamedTuple):
    mean: Array
    variance: Array
    batches: Array

    def update(self, moments: Moments) -> Self:
        """Move towards the average of the `moments` that one loss recorded."""
        mean, variance = self.mean, self.variance
        for batch_mean, batch_variance in moments:
            mean += (1 - DECAY) / len(moments) * (batch_mean - self.mean)
            variance += (1 - DECAY) / len(moments) * (batch_variance - self.variance)
        return type(self)(mean, variance, self.batches + 1)


@jax.tree_util.register_static
class MomentRecorder:
    def __init__(self) -> None:
        self.moments: Moments = []
        self._trace_state = get_opaque_trace_state()

    def record(self, mean: Array, variance: Array) -> None:
        # Values cannot leave a `vmap` or `scan` that a rule has put around the network.
        if get_opaque_trace_state() == self._trace_state:
            self.moments.append(stop_gradient((mean, variance)))


class BatchRenorm(eqx.Module):
    scale: Array
    offset: Array
    running: Statistics
    recorder: MomentRecorder | None  # set in training mode
    plain_batches: int = eqx.field(static=True)
    field_roles: ClassVar = {"running": Role.STATE}

    def __init__(self, size: int, plain_batches: int) -> None:
        self.scale, self.offset = make_parameter(np.ones(size)), make_parameter(np.zeros(size))
        self.running = Statistics(
            make_parameter(np.zeros(size)), make_parameter(np.ones(size)), make_parameter(0)
        )
        self.recorder, self.plain_batches = None, plain_batches

    def __call__(self, x: Float[Array, "rows size"]) -> Float[Array, "rows size"]:
        """x̂ = ρ(x − μ_B)/σ_B + δ in training, and (x − μ_run)/σ_run otherwise."""
        running = stop_gradient(self.running)
        mean, factor, shift = running.mean, rsqrt(running.variance + EPSILON), jnp.zeros(())
        if self.recorder:
            # As products with ones, since XLA's CPU backend is slow to reduce along rows.
            weights = jnp.full(len(x), 1 / len(x))
            mean = weights @ x
            variance = weights @ (x - mean[None]) ** 2
            self.recorder.record(mean, variance)
            ratio = jnp.clip(jnp.sqrt(variance + EPSILON) * factor, 1 / MAX_RATIO, MAX_RATIO)
            shift = jnp.clip((mean - running.mean) * factor, -MAX_SHIFT, MAX_SHIFT)
            is_plain_batch_norm = running.batches < float(self.plain_batches)
            ratio, shift = stop_gradient(
                (jnp.where(is_plain_batch_norm, 1, ratio), jnp.where(is_plain_batch_norm, 0, shift))
            )
            factor = ratio * rsqrt(variance + EPSILON)
        offset = self.offset + self.scale * shift
        return (x - mean[None]) * (self.scale * factor)[None] + offset[None]


class RenormedMLP(MLP):
    """An MLP with batch renormalization before every layer."""

    renorms: tuple[BatchRenorm, ...]

    def __init__(
        self, sizes: Sequence[int], rng: np.random.Generator, plain_batches: int, **options: bool
    ) -> None:
        super().__init__(sizes, rng, **options)
        self.renorms = tuple(BatchRenorm(size, plain_batches) for size in sizes[:-1])

    def _apply_first_layer(
        self, inputs: Sequence[Array], batch: tuple[int, ...]
    ) -> Float[Array, "rows _"]:
        return self._apply_layer(0, concatenate_inputs(inputs, batch))

    def _apply_layer(self, index: int, x: Float[Array, "rows _"]) -> Float[Array, "rows _"]:
        return self.layers[index](self.renorms[index](x))


def _find_layers(tree: Any) -> list[BatchRenorm]:
    nodes = jax.tree.leaves(tree, is_leaf=lambda x: isinstance(x, BatchRenorm))
    return [node for node in nodes if isinstance(node, BatchRenorm)]


def record_batch_statistics[T](tree: T, select: Callable[[T], Any]) -> tuple[T, list[Moments]]:
    """Put the layers in `select(tree)` in training mode. Calling them fills the returned lists."""
    recorders = [MomentRecorder() for _ in _find_layers(select(tree))]
    if recorders:
        tree = eqx.tree_at(
            lambda x: [layer.recorder for layer in _find_layers(select(x))],
            tree,
            recorders,
            is_leaf=lambda x: x is None,
        )
    return tree, [recorder.moments for recorder in recorders]


def update_running_statistics[T](tree: T, select: Callable[[T], Any], moments: list[Moments]) -> T:
    if not moments:
        return tree
    layers = zip(_find_layers(select(tree)), moments, strict=True)
    running = [layer.running.update(recorded) for layer, recorded in layers]
    return eqx.tree_at(lambda x: [y.running for y in _find_layers(select(x))], tree, running)
