"""Compiling small programs as a single CPU kernel.

By default XLA's CPU backend compiles each operation separately and dispatches them one by one. For
action selection, random numbers and optimizer steps, that costs far more than the arithmetic.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

_CPU_KERNELS_ENABLED = ContextVar("cpu_kernels_enabled", default=True)
MAX_KERNEL_ARRAY_SIZE = 2**17
# Primitives that need none of the backend's library routines.
_KERNEL_PRIMITIVES = frozenset(
    """abs add add_any and argmax argmin atan2 bitcast_convert_type broadcast_in_dim ceil clamp
    concatenate cond convert_element_type copy cos cumsum custom_jvp_call custom_vjp_call div
    dot_general dynamic_slice dynamic_update_slice eq erf_inv exp expm1 floor gather ge gt
    integer_pow iota is_finite jit le le_to log log1p logistic lt lt_to max min mul ne neg not or
    pad pow random_bits random_fold_in random_seed random_split random_unwrap random_wrap reduce_and
    reduce_max reduce_min reduce_or reduce_sum rem reshape round rsqrt scan scatter-add select_n
    shift_left shift_right_logical sign sin slice split sqrt square squeeze stack stop_gradient sub
    tanh transpose unstack while xla_metadata_value xor""".split()  # noqa: SIM905
)


@contextmanager
def disable_cpu_kernels() -> Iterator[None]:
    """Trace plain operations, as `vmap` and runtimes other than XLA need."""
    token = _CPU_KERNELS_ENABLED.set(False)
    try:
        yield
    finally:
        _CPU_KERNELS_ENABLED.reset(token)


def uses_cpu_kernels() -> bool:
    return jax.default_backend() == "cpu" and _CPU_KERNELS_ENABLED.get()


def _is_supported(equation: JaxprEqn) -> bool:
    name = equation.primitive.name
    if name == "dot_general" and any(equation.params["dimension_numbers"][1]):
        return False  # a batched product
    if name == "scatter-add" and equation.invars[2].aval.size > 1:  # type: ignore[attr-defined]
        return False
    sizes = (getattr(variable.aval, "size", 0) for variable in equation.outvars)
    return name in _KERNEL_PRIMITIVES and max(sizes, default=0) <= MAX_KERNEL_ARRAY_SIZE


def _fits_one_kernel(jaxpr: Jaxpr) -> bool:
    return all(
        _is_supported(equation) and all(map(_fits_one_kernel, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def compile_as_one_kernel(function: Callable[..., Any], check: bool = False) -> Callable[..., Any]:
    """Inside `jit` on a CPU, compile `function` as a single kernel. Its keywords are static.

    With `check`, a function whose operations do not fit one kernel is compiled as usual.
    """

    @wraps(function)
    def call(*arrays: Any, **static: Any) -> Any:
        if not uses_cpu_kernels():
            return function(*arrays, **static)
        jitted = jax.jit(partial(function, **static))
        if check and not _fits_one_kernel(jitted.trace(*arrays).jaxpr.jaxpr):
            return jitted(*arrays)
        return set_xla_metadata(jitted(*arrays), xla_cpu_small_call="true", inlineable="false")

    return call
