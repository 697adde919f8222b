"""An attribute or an input that no lowering reads is refused by name, and none that a schema defines is."""

import re

import onnx
import pytest

import stoker
from onnx_cases import CASES, REFUSED
from support import build, check, check_node, make_model, node, random


@pytest.mark.parametrize(
    ("op", "domain", "inputs", "attributes", "message"),
    [
        ("Relu", "", "x", {"threshold": 2.0}, "the attribute 'threshold' is not supported"),
        ("Relu", "", "x x", {}, r"input 1 \('x'\) is not supported"),
        ("Softmax", "", "x x", {"dim": 0}, r"the attribute 'dim' and input 1 \('x'\) are not supported"),
        ("QuickGelu", "com.microsoft", "x", {"beta": 1.0}, "'beta'"),
        ("FusedGemm", "com.microsoft", "x x", {"activation": "Relu", "transC": 1}, "'transC'"),
        ("Conv", "", "v v", {"padding_mode": "reflect"}, "'padding_mode'"),
        ("ResizeNearest_TRT", "trt.plugins", "v", {"scale": 2.0, "align": 1}, "'align'"),
    ],
)
def test_what_is_not_read_is_refused(op, domain, inputs, attributes, message):
    model = make_model(
        [node(op, inputs, "y", domain=domain, **attributes)], {"x": random(2, 2), "v": random(1, 1, 2, 2)}, "y"
    )
    with pytest.raises(stoker.Error, match=message) as refusal:
        build(model, "cpu")
    assert refusal.value.code == stoker.ErrorCode.UNSUPPORTED


def test_an_output_that_is_not_made_is_named():
    model = make_model([node("Relu", "x", "y mask", name="r")], {"x": random(2)}, {"mask": random(2)})
    with pytest.raises(stoker.Error, match=r"output 1 \('mask'\) of node 'r' \(Relu\) is not supported"):
        build(model, "cpu")


def test_what_is_harmless_is_passed_over(device):
    check(make_model([node("Relu", "x", "y", __note=1)], {"x": random(2)}, "y"), device, {"x": random(2)})
    check_node(
        "MaxPool", device, random(1, 1, 4), kernel_shape=[2], auto_pad="SAME_UPPER", ceil_mode=0, storage_order=0
    )


def test_every_default_may_be_spelled_out():
    """As it is in a model that ONNX Runtime has saved. One case is tried for each way to call an operator."""
    seen, refused = set(), []
    for name, case in CASES.items():
        if "_expanded" in name or any(re.search(pattern, name) for pattern in REFUSED):
            continue
        model = onnx.ModelProto.FromString((case / "model.onnx").read_bytes())
        first = model.graph.node[0]
        given = {attribute.name for attribute in first.attribute}
        way = (first.op_type, *sorted(given), *map(bool, first.input), len(first.output))
        if first.domain or way in seen:
            continue
        seen.add(way)
        schema = onnx.defs.get_schema(first.op_type, model.opset_import[0].version)
        first.attribute.extend(
            a.default_value for a in schema.attributes.values() if a.default_value.name not in {"", *given}
        )
        try:
            build(model, "cpu")
        except stoker.Error as error:
            refused.append(f"{name}: {error}")
    assert len(seen) > 400
    assert not refused
