"""Pink noise (Eberhard et al., 2023): Gaussian sequences whose power falls as 1/f."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from tenuto.networks.linear import make_parameter


def compute_amplitudes(steps: int) -> np.ndarray:
    """Return f^(−1/2) for each frequency of a real sequence, scaled to unit variance."""
    index = np.arange(steps // 2 + 1)
    # f = 0 gets the lowest frequency's power. It and the Nyquist frequency have no conjugate.
    power = np.where(2 * index % steps == 0, 0.5, 1) / np.maximum(index, 1)
    return np.sqrt(power / power.sum()).astype(np.float32)


class PinkNoise(eqx.Module):
    """It evaluates the Fourier series at one time step, since an FFT cannot join the kernel."""

    coefficients: Array  # of each cosine and then each sine, per dimension
    time: Array
    steps: int = eqx.field(static=True)

    def __init__(self, steps: int, size: int) -> None:
        self.coefficients = make_parameter(np.zeros((2 * (steps // 2 + 1), size)))
        self.time, self.steps = jax.device_put(np.int32(0)), steps

    def sample_next(self, key: PRNGKeyArray) -> tuple[Self, Float[Array, "size"]]:
        """Return the next state and sample. New coefficients are sampled every `steps` calls."""
        coefficients = jax.lax.cond(
            self.time == 0,
            lambda: jax.random.normal(key, self.coefficients.shape),
            lambda: self.coefficients,
        )
        amplitude = compute_amplitudes(self.steps)
        phase_index = jnp.arange(len(amplitude), dtype=jnp.int32) * self.time % self.steps
        angle = 2 * np.pi / self.steps * phase_index.astype(jnp.float32)
        basis = jnp.concatenate([amplitude * jnp.cos(angle), amplitude * jnp.sin(angle)])
        state = coefficients, (self.time + 1) % self.steps
        return eqx.tree_at(lambda x: (x.coefficients, x.time), self, state), basis @ coefficients
