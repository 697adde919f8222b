"""Spells out the conversions that PyTorch makes by itself, since ONNX wants an operator's operands in one type.

Dynamo has noted the type of every result, so nothing here needs to know autocast's lists of operators.
"""

from typing import Any

import torch
from torch.fx import Graph, Node

# They take a narrow input beside FP32 weights, even without autocast, and compute in FP32.
_NORMS = {"batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm"}
# They pick or reinterpret, so the types of their operands say nothing about their results'.
_NOT_ARITHMETIC = {"getitem", "view", "to", "type", "type_as", "float", "half", "bfloat16", "double", "copy_"}


def _name(node: Node) -> str:
    return node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")


def _switches_autocast(node: Node) -> bool:
    return node.op == "call_function" and _name(node) in ("_enter_autocast", "_exit_autocast")


def _float_type(node: Node) -> torch.dtype | None:
    value: Any = node.meta.get("example_value")
    return value.dtype if torch.is_tensor(value) and value.is_floating_point() else None


def _result_type(node: Node) -> torch.dtype | None:
    """A recurrent layer or an attention gives a tuple, which its main result leads."""
    value: Any = node.meta.get("example_value")
    if isinstance(value, tuple) and value and torch.is_tensor(value[0]) and value[0].is_floating_point():
        return value[0].dtype
    return _float_type(node)


def _cast(graph: Graph, value: Node, dtype: torch.dtype) -> Node:
    cast = graph.call_method("to", (value, dtype))
    cast.meta["example_value"] = torch.empty(0, dtype=dtype, device="meta")
    return cast


def _compute_in(graph: Graph, node: Node, dtype: torch.dtype) -> None:
    with graph.inserting_before(node):
        for operand in node.all_input_nodes:
            if _float_type(operand) not in (None, dtype):
                node.replace_input_with(operand, _cast(graph, operand, dtype))


def spell_out_casts(graph: Graph, is_under_autocast: bool) -> None:
    """The graph then gives the same types with autocast off."""
    switches = list(filter(_switches_autocast, graph.nodes))
    for node in reversed(switches):
        graph.erase_node(node)
    for node in [node for node in graph.nodes if node.op.startswith("call_")]:
        result = _result_type(node)
        if result is None or {*map(_float_type, node.all_input_nodes)} <= {None, result}:
            continue
        if _name(node) in _NORMS:
            _compute_in(graph, node, torch.float32)
            with graph.inserting_after(node):
                narrowed = _cast(graph, node, result)
            for user in [user for user in node.users if user is not narrowed]:
                user.replace_input_with(node, narrowed)
        elif (switches or is_under_autocast) and _name(node) not in _NOT_ARITHMETIC:
            _compute_in(graph, node, result)
