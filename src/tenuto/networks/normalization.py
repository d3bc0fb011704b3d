"""The scales of observations and rewards: fitted to the warm-up, then tracked during training.

Every estimate is equivariant to the unit of its input, and bounds the effect of a sensor glitch.
"""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8

from tenuto.networks.linear import make_parameter

LINEAR_RANGE = 5.0  # in standard deviations; beyond it the output grows as a square root
MAX_SCORE = 500.0  # in standard deviations; a larger input would swamp a batch's gradient
OUTLIER_SCORE = 100.0  # in standard deviations; a step beyond it counts as a glitch
TAIL_FRACTION, OUTLIER_WIDTHS = 0.005, 10.0
# The estimates average over the last tenth of all updates, plus a margin for the first ones.
AVERAGING_FRACTION, MIN_UPDATE_COUNT = 0.1, 2000.0
ROW_GROUP_COUNT = 4  # one glitch is almost never in all the groups of a batch
GREY = 128
MEDIAN_IMAGE_COUNT = 500


def find_outliers(observations: np.ndarray) -> np.ndarray:
    """Mark values further than OUTLIER_WIDTHS times a column's central range from that range."""
    tails = [TAIL_FRACTION, 1 - TAIL_FRACTION]
    low, high = np.quantile(observations.astype(float), tails, axis=0, method="nearest")
    margin = OUTLIER_WIDTHS * (high - low)
    return (observations < low - margin) | (observations > high + margin)


def _is_binary(values: Array | np.ndarray) -> Array | np.ndarray:
    """Mark the columns that hold 0, 1 and nothing else. Scaling would amplify a rare flag."""
    zero, one = values == 0, values == 1
    return (zero | one).all(0) & zero.any(0) & one.any(0)


def _exceeds_rounding(spread: Any, mean: Any) -> Any:
    return spread > 1e-6 * abs(mean) + 1e-12


class ObservationNormalizer(eqx.Module):
    """z = (x − mean) / std. A feature that has never varied has std 0, and gives z = 0."""

    mean: Array
    std: Array
    update_count: Array
    max_score: Array

    @classmethod
    def identity(cls, size: int) -> Self:
        return cls(*map(make_parameter, (np.zeros(size), np.ones(size), 0, MAX_SCORE)))

    @classmethod
    def fit(cls, observations: np.ndarray) -> Self:
        inliers = ~find_outliers(observations)
        mean, std = (
            statistic(observations, 0, np.float64, where=inliers) for statistic in (np.mean, np.std)
        )
        binary, std = _is_binary(observations), np.where(_exceeds_rounding(std, mean), std, 0)
        mean, std = np.where(binary, 0, mean), np.where(binary, 1, std)
        return cls(*map(make_parameter, (mean, std, 1, MAX_SCORE)))

    def update(self, batch: Float[Array, "rows obs"], update_count: int) -> Self:
        """Move towards the statistics of a replay `batch`, as over `update_count` updates.

        One batch moves the mean by at most rate·std, and raises std by at most a factor 2^rate.
        """
        offsets, group_count = batch - self.mean[None], min(ROW_GROUP_COUNT, len(batch))
        peaks = jnp.stack([x.max(0) for x in jnp.array_split(jnp.abs(offsets), group_count)])
        peak = jnp.maximum(peaks.max(0), 1e-30)  # keeps the squares finite
        # The mean follows only offsets of a size that every group of rows has.
        common_offsets = jnp.clip(offsets, -peaks.min(0)[None], peaks.min(0)[None])
        # As products, since XLA's CPU backend is slow to reduce along rows.
        weights, scaled = jnp.full(len(batch), 1 / len(batch)), offsets / peak[None]
        shift, std = weights @ common_offsets, peak * jnp.sqrt(weights @ scaled**2)
        binary, varies = _is_binary(batch), _exceeds_rounding(jnp.ptp(batch, 0), self.mean)
        shift, std = jnp.where(binary, -self.mean, shift), jnp.where(binary, 1, std)

        horizon = AVERAGING_FRACTION * (self.update_count + MIN_UPDATE_COUNT)
        rate = jnp.minimum(update_count / horizon, 0.5)
        tracked = self.std * jnp.minimum(std / self.std, 2) ** rate
        # A std far above a whole batch's came from a glitch on a feature that was constant.
        is_unknown = (self.std == 0) | (std < self.std / OUTLIER_SCORE) & (peaks.min(0) > 0)
        new_std = jnp.where(varies, jnp.where(is_unknown, std, tracked), self.std)
        new_mean = self.mean + rate * jnp.clip(shift, -new_std, new_std)

        # Without a warm-up to fit to, the first batch replaces the identity.
        is_first = self.update_count == 0
        first_std = jnp.where(binary, 1, peak * scaled.std(0))
        return type(self)(
            mean=jnp.where(is_first, self.mean + shift, new_mean),
            std=jnp.where(is_first, jnp.where(varies, first_std, 0), new_std),
            update_count=self.update_count + update_count,
            max_score=self.max_score,
        )

    def is_outlier(self, observation: Float[Array, "*batch obs"]) -> Bool[Array, "*batch"]:
        is_extreme = (jnp.abs(self._score(observation)) > OUTLIER_SCORE).any(-1)
        return is_extreme & (self.update_count > 0)

    def _score(self, observation: Array) -> Array:
        divisor = jnp.where(self.std > 0, self.std, jnp.inf)
        mean, divisor = (jnp.broadcast_to(x, observation.shape) for x in (self.mean, divisor))
        return (observation - mean) / divisor

    def __call__(self, observation: Float[Array, "*batch obs"]) -> Float[Array, "*batch obs"]:
        z = jnp.clip(self._score(observation), -self.max_score, self.max_score)
        # A good policy goes far beyond the warm-up's range, so z is compressed and not cut there.
        return z / jnp.sqrt(jnp.maximum(1, jnp.abs(z) / LINEAR_RANGE))


class RewardScale(eqx.Module):
    """The moments of all rewards so far, and the `unit` that was last derived from them."""

    unit: Array
    mean: Array
    std: Array
    count: Array

    @classmethod
    def identity(cls) -> Self:
        return cls(*map(make_parameter, (1, 0, 0, 0)))

    @classmethod
    def fit(cls, rewards: np.ndarray) -> Self:
        mean, std = rewards.mean(dtype=np.float64), rewards.std(dtype=np.float64)
        unit = np.float32(_compute_unit(mean, std, np)) or 1
        return cls(*map(make_parameter, (unit, mean, std, len(rewards))))

    def add(self, rewards: Float[Array, "envs"], mask: Bool[Array, "envs"]) -> Self:
        """Merge `rewards[mask]` into the moments. `unit` changes only in `refresh_unit`."""
        count = self.count + mask.sum(dtype=jnp.float32)
        offsets = jnp.where(mask, rewards - self.mean, 0)
        peak = jnp.maximum(jnp.maximum(jnp.abs(offsets).max(), self.std), 1e-30)
        scaled, total = offsets / peak, jnp.maximum(count, 1)
        shift = scaled.sum() / total
        variance = (self.count * (self.std / peak) ** 2 + (scaled**2).sum()) / total - shift**2
        std = peak * jnp.sqrt(jnp.maximum(variance, 0))
        return type(self)(self.unit, self.mean + peak * shift, std, count)

    def refresh_unit(self) -> Self:
        unit = _compute_unit(self.mean, self.std, jnp)
        return type(self)(jnp.where(unit > 0, unit, self.unit), self.mean, self.std, self.count)


def _compute_unit(mean: Any, std: Any, xp: Any) -> Any:
    """The floor is for a nearly constant reward, whose values are still large."""
    return xp.maximum(std, xp.abs(mean) / 4)


class Background(eqx.Module):
    """Subtracts the warm-up's median image, which leaves moving objects on a grey ground."""

    median: Array

    @classmethod
    def identity(cls, shape: tuple[int, ...]) -> Self:
        return cls(jax.device_put(np.full(shape, GREY, np.uint8)))

    @classmethod
    def fit(cls, images: np.ndarray) -> Self:
        sample = images[:: 1 + len(images) // MEDIAN_IMAGE_COUNT]
        return cls(jax.device_put(np.median(sample, 0).astype(np.uint8)))

    def __call__(self, images: UInt8[Array, "*batch"]) -> UInt8[Array, "*batch"]:
        median = jnp.broadcast_to(self.median, images.shape)
        difference = images.astype(jnp.int32) - median.astype(jnp.int32)
        return jnp.clip(difference + GREY, 0, 255).astype(jnp.uint8)
