"""The models that the TensorRT programs run, in Python and in C++."""

import numpy as np

from support import assert_close, make_model, node, parse, random


def instance_normalization():
    text = "(float[1,2,4,4] x) => (float[1,2,4,4] y) { n = InstanceNormalization(x, s, b)  y = LeakyRelu(n) }"
    return parse(text, opset=11, s=random(2), b=random(2))


def efficientnet():
    return parse(
        """(float[1,4,9,9] x) => (float[1,3] y) {
            padded = Pad(x, pads)
            d = Conv<group = 4, strides = [2, 2]>(padded, depthwise)
            s = Sigmoid(d)  swish = Mul(d, s)
            mean = GlobalAveragePool(swish)  e = Conv(mean, excite)  gate = Sigmoid(e)  gated = Mul(swish, gate)
            pooled = GlobalAveragePool(gated)  flat = Flatten(pooled)  y = MatMul(flat, head) }""",
        opset=11,
        pads=np.array([0, 0, 1, 1, 0, 0, 1, 1]),
        depthwise=random(4, 1, 3, 3),
        excite=random(4, 4, 1, 1),
        head=random(4, 3),
    )


def tf2onnx_export():
    nodes = [
        node("Transpose", "input:0", "conv__6:0", perm=[0, 3, 1, 2]),
        node("Conv", "conv__6:0 kernel:0", "conv:0"),
        node("Reshape", "conv:0 shape:0", "Identity:0"),
    ]
    inputs, outputs = {"input:0": (np.float32, ["unk__1", 5, 5, 3])}, {"Identity:0": (np.float32, ["unk__2", 36])}
    model = make_model(nodes, inputs, outputs, {"kernel:0": random(4, 3, 3, 3), "shape:0": [-1, 36]}, opset=9)
    model.ir_version = 4
    return model


def detector():
    settings = {"shareLocation": 1, "backgroundLabelId": -1, "numClasses": 2, "topK": 3, "keepTopK": 3}
    settings |= {"scoreThreshold": 0.3, "iouThreshold": 0.5, "isNormalized": 1}
    inputs = {"boxes": (np.float32, ["N", 3, 1, 4]), "scores": (np.float32, ["N", 3, 2])}
    shapes = {"nmsed_boxes": ["N", 3, 4], "nmsed_scores": ["N", 3], "nmsed_classes": ["N", 3]}
    outputs = {"count": (np.int32, ["N", 1])} | {name: (np.float32, shape) for name, shape in shapes.items()}
    return make_model([node("BatchedNMSDynamic_TRT", list(inputs), list(outputs), **settings)], inputs, outputs)


CANDIDATES = {
    "boxes": np.array([[[[0, 0, 0.5, 0.5]], [[0, 0, 0.5, 0.4]], [[0.6, 0.6, 1, 1]]]], np.float32),
    "scores": np.array([[[0.9, 0.1], [0.8, 0.1], [0.1, 0.7]]], np.float32),
}


def check_detections(results):
    assert results["count"].tolist() == [[2]]
    assert results["nmsed_classes"].tolist() == [[0, 1, -1]]
    assert_close(results["nmsed_boxes"][0, :2], CANDIDATES["boxes"][0, ::2, 0], 0)


ENCODER = parse(
    """(int64[B,S] input_ids, int64[B,S] attention_mask) => (float[B,S,4] hidden, int64[B,S] best) {
        e = Gather(embeddings, input_ids)  eT = Transpose<perm = [0, 2, 1]>(e)  scores = MatMul(e, eT)
        m = Cast<to = 1>(attention_mask)  l = Log(m)  bias = Unsqueeze(l, one)  masked = Add(scores, bias)
        p = Softmax(masked)  hidden = MatMul(p, e)  best = ArgMax<axis = 2, keepdims = 0>(hidden) }""",
    embeddings=random(16, 4, seed=1),
    one=np.array([1]),
)
TOKENS = {"input_ids": np.array([[3, 9, 15], [1, 2, 0]]), "attention_mask": np.array([[1, 1, 1], [1, 1, 0]])}
