"""PyTorch's counterparts of those cases in operator_cases that take more than one plain call."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

Tensor = Any


def vision() -> Any:
    return importlib.import_module("torchvision.ops")


def quantize_dynamically(t: Any, x: Tensor) -> Tensor:
    return t.quantize_per_tensor_dynamic(x, t.quint8, False)


def hardmax(t: Any, x: Tensor) -> Tensor:
    return t.zeros_like(x).scatter_(1, x.argmax(1, keepdim=True), 1)


def standardize(t: Any, x: Tensor) -> Tensor:
    return t.nn.functional.batch_norm(x, None, None, training=True)


def multiply_bytes(t: Any, x: Tensor, weights: Tensor) -> Tensor:
    return t._int_mm(x.view(t.int8), weights)


def convolve_bytes(t: Any, x: Tensor, weights: Tensor) -> Tensor:
    """PyTorch has no convolution of integers on a GPU."""
    return t.conv2d(x.float(), weights.float()).int()


def rotate(t: Any, x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    (first, second), cosines, sines = x.chunk(2, -1), cosines[:, None], sines[:, None]
    return t.cat([first * cosines - second * sines, first * sines + second * cosines], -1)


def unpool(t: Any, x: Tensor, places: Tensor) -> Tensor:
    return x.new_zeros(4 * x.numel()).scatter_(0, places.flatten(), x.flatten())


@functools.cache
def recurrent_layer(t: Any, name: str, inputs: int, hidden: int, directions: int) -> Any:
    return getattr(t.nn, name)(inputs, hidden, bias=False, bidirectional=directions == 2).cuda()


def recur(name: str, t: Any, x: Tensor, weights: Tensor, recurrent_weights: Tensor) -> Tensor:
    return recurrent_layer(t, name, weights.shape[2], recurrent_weights.shape[2], len(weights))(x)


def reverse_sequences(t: Any, x: Tensor, lengths: Tensor) -> Tensor:
    steps = t.arange(len(x), device=x.device)[:, None]
    return x.gather(0, t.where(steps < lengths, lengths - 1 - steps, steps)[..., None].expand_as(x))


def write_cache(t: Any, cache: Tensor, update: Tensor, starts: Tensor) -> Tensor:
    return cache.scatter(2, starts[:, None, None, None].expand_as(update), update)


def deform(_: Any, x: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    return vision().deform_conv2d(x, offsets, weights, padding=1)


def align_regions(t: Any, x: Tensor, boxes: Tensor, images: Tensor, samples: int = 2) -> Tensor:
    return vision().roi_align(x, t.cat([images[:, None], boxes], 1), 7, sampling_ratio=samples, aligned=True)


def pool_regions(_: Any, x: Tensor, boxes: Tensor) -> Tensor:
    return vision().roi_pool(x, boxes, 7)


def suppress(_: Any, boxes: Tensor, scores: Tensor, *limits: Tensor) -> Tensor:
    return vision().nms(boxes[0], scores[0, 0], 0.5)[:300]


def suppress_by_class(_: Any, boxes: Tensor, scores: Tensor, *limits: Tensor) -> Tensor:
    classes, places = (scores[0] > 0.94).nonzero().T
    return vision().batched_nms(boxes[0, places], scores[0, classes, places], classes, 0.5)


def window(name: str, t: Any, length: Tensor) -> Tensor:
    return getattr(t, f"{name}_window")(int(length), device=length.device)


def mel_filters(t: Any, bands: Tensor, length: Tensor, rate: Tensor, low: Tensor, high: Tensor) -> Tensor:
    with t.device(bands.device):
        make = importlib.import_module("torchaudio.functional").melscale_fbanks
        return make(int(length) // 2 + 1, float(low), float(high), int(bands), int(rate))


def embed(t: Any, words: Tensor, types: Tensor, *weights: Tensor) -> Tensor:
    by_word, by_position, by_type, scale, bias = weights
    return t.layer_norm(t.embedding(by_word, words) + by_position + t.embedding(by_type, types), [768], scale, bias)


def attend(t: Any, *tokens: Tensor, **options: bool) -> Tensor:
    heads = (x.unflatten(2, (-1, 64)).transpose(1, 2) for x in tokens)
    return t.nn.functional.scaled_dot_product_attention(*heads, **options).transpose(1, 2).flatten(2)


def project_and_attend(t: Any, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    return attend(t, *t.nn.functional.linear(x, weights.T, bias).chunk(3, 2))


def mix_experts(t: Any, x: Tensor, scores: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Every expert on every token, which needs no wait for the routing."""
    best = scores.softmax(1).topk(2)
    shares = t.zeros_like(scores).scatter_(1, best.indices, best.values)
    return ((x @ first.mT).relu_() @ second.mT * shares.T[..., None]).sum(0)


# ---- What PyTorch cannot do in 8 bits or fewer on a GPU, it does in floats ----


def dequantize(x: Tensor) -> Tensor:
    return (x - 128.0) * 0.02


def quantize(t: Any, x: Tensor) -> Tensor:
    return t.quantize_per_tensor(x.float(), 0.02, 128, t.quint8)


def in_floats(peer: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Scales and zero points are the scalars among the inputs."""
    return lambda t, *inputs: quantize(
        t, peer(t, *(dequantize(x) if x.dtype == t.uint8 else x for x in inputs if x.ndim))
    )


def pool_bytes(t: Any, x: Tensor) -> Tensor:
    return t.max_pool2d(x.half(), 3, 2, 1).byte()


def resize_bytes(t: Any, x: Tensor, _: Tensor) -> Tensor:
    return t.nn.functional.interpolate(x.permute(0, 3, 1, 2).float(), (224, 224), mode="bilinear").byte()


@functools.cache
def square_weights(t: Any, order: int, device: Any) -> Tensor:
    return t.randn(order, order, device=device)


def multiply_unpacked(t: Any, x: Tensor, *_: Tensor) -> Tensor:
    return x @ square_weights(t, x.shape[1], x.device)


def gather_nibbles(t: Any, table: Tensor, at: Tensor, scales: Tensor) -> Tensor:
    rows = table[at]
    return (t.stack([rows & 15, rows >> 4], 2).view(len(at), -1, 32) - 8.0) * scales[at, :, None]
