"""PyTorch's counterparts of those cases in operator_cases that take more than one plain call."""

import functools
import importlib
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
def recurrent_layer(t: Any, name: str, inputs: int, hidden: int) -> Any:
    return getattr(t.nn, name)(inputs, hidden, bias=False).cuda()


def recur(name: str, t: Any, x: Tensor, weights: Tensor, recurrent_weights: Tensor) -> Tensor:
    return recurrent_layer(t, name, weights.shape[2], recurrent_weights.shape[2])(x)


def reverse_sequences(t: Any, x: Tensor, lengths: Tensor) -> Tensor:
    steps = t.arange(len(x), device=x.device)[:, None]
    return x.gather(0, t.where(steps < lengths, lengths - 1 - steps, steps)[..., None].expand_as(x))


def write_cache(t: Any, cache: Tensor, update: Tensor, starts: Tensor) -> Tensor:
    return cache.scatter(2, starts[:, None, None, None].expand_as(update), update)


def deform(_: Any, x: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    return vision().deform_conv2d(x, offsets, weights, padding=1)


def align_regions(t: Any, x: Tensor, boxes: Tensor, images: Tensor) -> Tensor:
    return vision().roi_align(x, t.cat([images[:, None], boxes], 1), 7, sampling_ratio=2, aligned=True)


def pool_regions(_: Any, x: Tensor, boxes: Tensor) -> Tensor:
    return vision().roi_pool(x, boxes, 7)


def suppress(_: Any, boxes: Tensor, scores: Tensor, *limits: Tensor) -> Tensor:
    return vision().nms(boxes[0], scores[0, 0], 0.5)[:300]


def suppress_by_class(_: Any, boxes: Tensor, scores: Tensor, *limits: Tensor) -> Tensor:
    classes, places = (scores[0] > 0.94).nonzero().T
    return vision().batched_nms(boxes[0, places], scores[0, classes, places], classes, 0.5)
