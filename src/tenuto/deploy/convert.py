"""Converting a control step to an ONNX model."""

import json
from importlib.metadata import version
from typing import Any

import flax.nnx  # noqa: F401  # fail here, since jax2onnx would log the traceback and continue
import jax
import jax2onnx
import onnx_ir as ir
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

from tenuto.deploy.fuse import fuse_nodes
from tenuto.deploy.step import Step
from tenuto.networks.kernel import disable_cpu_kernels

OPSET = 21


def convert_step(step: Step) -> ir.Model:
    shapes = [jax.ShapeDtypeStruct(port.shape, port.dtype) for port in step.inputs]
    with disable_cpu_kernels(), jax.disable_jit():
        traced = jax.make_jaxpr(step)(*shapes)
    # Dead-code elimination removes the critics and unused random keys.
    pruned, _ = dce_jaxpr(traced.jaxpr, [True] * len(step.outputs), instantiate=True)

    def fold_constants(*arrays: jax.Array) -> list[jax.Array]:
        with jax.ensure_compile_time_eval():
            return jaxpr_as_fun(ClosedJaxpr(pruned, traced.consts))(*arrays)

    model = jax2onnx.to_onnx(
        jaxpr_as_fun(jax.make_jaxpr(fold_constants)(*shapes)),
        shapes,
        model_name="tenuto",
        opset=OPSET,
        prng_mode="threefry",
        input_names=[port.name for port in step.inputs],
        output_names=[port.name for port in step.outputs],
        return_mode="ir",
    )
    fuse_nodes(model)
    model.producer_name, model.producer_version = "tenuto", version("tenuto")
    set_metadata(
        model,
        inputs=[port._asdict() for port in step.inputs],
        outputs=[port._asdict() for port in step.outputs],
    )
    return model


def set_metadata(model: ir.Model, **metadata: Any) -> None:
    model.metadata_props.update({name: json.dumps(value) for name, value in metadata.items()})


def serialize_model(model: ir.Model) -> bytes:
    return ir.to_proto(model).SerializeToString()
