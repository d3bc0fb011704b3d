"""Fusing ONNX nodes. A small controller's latency is proportional to its node count."""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

# The second operand for which each operation returns its first operand.
IDENTITY_ELEMENTS = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "And": True, "Or": False}
COMMUTATIVE_OPS = ("Add", "Mul", "Max", "Min", "And", "Or")
BROADCASTING_OPS = ("Where", "And", "Or")


def fuse_nodes(model: ir.Model) -> None:
    for node in list(model.graph):
        if len(node.inputs) > 1:
            _remove_redundant_expand(node)
            if node.op_type in COMMUTATIVE_OPS and _get_constant(node.inputs[0]) is not None:
                _rewrite_node(node, node.op_type, *node.inputs[::-1])
            _simplify_node(node)
    RemoveUnusedNodesPass()(model)


def _get_constant(value: Any) -> np.ndarray | None:
    tensor = ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def _get_uniform_value(value: Any) -> Any:
    array = _get_constant(value)
    return array.flat[0] if array is not None and np.unique(array).size == 1 else None


def _is_output_of(value: Any, *op_types: str) -> bool:
    return value.producer() is not None and value.producer().op_type in op_types


def _remove_redundant_expand(node: Any) -> None:
    """Bypass an Expand on an input of `node` where `node` broadcasts implicitly."""
    for index, value in enumerate(node.inputs if node.op_type in BROADCASTING_OPS else ()):
        other_shapes = (other.shape for other in node.inputs if other is not value)
        if (
            _is_output_of(value, "Expand")
            and value.shape is not None
            and value.shape in other_shapes
        ):
            node.replace_input_with(index, value.producer().inputs[0])


def _simplify_node(node: Any) -> None:
    (x, operand, *_), result = node.inputs, node.outputs[0]
    if x.shape is None or x.shape != result.shape:
        return
    scalar, producer = _get_uniform_value(operand), x.producer()
    if scalar is not None and scalar == IDENTITY_ELEMENTS.get(node.op_type):
        _rewrite_node(node, "Identity", x)
    elif result.dtype != ir.DataType.FLOAT:
        return
    elif node.op_type == "Max" and scalar == 0:
        _rewrite_node(node, "Relu", x)
    elif node.op_type == "Min" and scalar is not None and _is_output_of(x, "Max"):
        bounds = _get_uniform_value(producer.inputs[1]), scalar
        if bounds[0] is not None:
            _rewrite_node(
                node,
                "Clip",
                producer.inputs[0],
                *(_add_initializer(node, b, i) for i, b in enumerate(bounds)),
            )
    elif node.op_type == "Add" and _is_output_of(x, "Gemm") and len(x.uses()) == 1:
        unbiased = len(producer.inputs) == 2 or _get_uniform_value(producer.inputs[2]) == 0
        if unbiased and _get_constant(operand) is not None:
            _rewrite_node(node, "Gemm", *producer.inputs[:2], operand)
            node.attributes.update({k: v for k, v in producer.attributes.items() if k != "beta"})


def _add_initializer(node: Any, scalar: Any, index: int) -> ir.Value:
    name = f"{node.outputs[0].name}_{index}"
    value = ir.Value(name=name, const_value=ir.tensor(np.array(scalar, np.float32)))
    node.graph.register_initializer(value)
    return value


def _rewrite_node(node: Any, op_type: str, *inputs: Any) -> None:
    node.op_type = op_type
    node.resize_inputs(len(inputs))
    for index, value in enumerate(inputs):
        node.replace_input_with(index, value)
