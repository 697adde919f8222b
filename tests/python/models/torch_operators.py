"""PyTorch's operators, one expression each. A parameter's name chooses its tensor in `tensors`."""

import inspect

import torch
import torch.nn.functional as F
from torchvision import ops

from against_torch import Flat


def tensors(n, h, w):
    corners = torch.rand(h, 2) * 4
    return {
        **{name: torch.randn(h, w) for name in "ab"},
        "row": torch.randn(w),
        "scores": torch.rand(h),
        "signal": torch.randn(n, 4, w),
        "wave": torch.randn(n, 40 * w),
        "image": torch.randn(n, 4, h, w),
        "volume": torch.randn(n, 2, 5, h, w),
        "square": torch.randn(n, 3, 3) + 3 * torch.eye(3),
        "grid": torch.randn(n, w, h, 2),
        "ints": torch.randint(-9, 10, (h, w)),
        "index": torch.randint(0, 4, (h, w)),
        "rows": torch.randperm(h)[:4],
        "labels": torch.randint(0, 4, (h,)),
        "mask": torch.rand(h, w) < 0.5,
        "boxes": torch.cat([corners, corners + 1 + torch.rand(h, 2) * 6], 1),
    }


def weights(*shape):
    return torch.arange(torch.Size(shape).numel()).reshape(shape).float().cos()


def spectrum(wave, length, **settings):
    return torch.stft(wave, length, window=torch.hann_window(length), return_complex=False, **settings)


EXPRESSIONS = [
    # Resizing and sampling
    lambda image: F.interpolate(image, scale_factor=0.5, mode="bilinear", align_corners=True),
    lambda image: F.interpolate(image, scale_factor=1.7, mode="bilinear"),
    lambda image: F.interpolate(image, scale_factor=1.7, mode="bilinear", recompute_scale_factor=True),
    lambda image: F.interpolate(image, scale_factor=(0.6, 1.3), mode="bicubic", align_corners=True),
    lambda image: F.interpolate(image, size=(5, 20), mode="bicubic"),
    lambda image: F.interpolate(image, size=(1, 1), mode="bilinear"),
    lambda image: F.interpolate(image, size=(1, 3), mode="bicubic"),
    lambda image: F.interpolate(image, size=(4, 5), mode="bilinear", antialias=True),
    lambda image: F.interpolate(image, size=(4, 15), mode="bicubic", antialias=True),
    lambda image: [F.interpolate(image, size=(size, size + 7)) for size in (3, 6, 21, 33, 46, 82)],
    lambda image: [F.interpolate(image, scale_factor=scale) for scale in (0.3, 0.7, 1.05, 1.1, 2.6, 3)],
    lambda image: F.interpolate(image, size=(6, 15), mode="nearest-exact"),
    lambda image: F.interpolate(image, size=(3, 4), mode="area"),
    lambda image: F.interpolate(image, scale_factor=1.05, mode="bilinear"),
    lambda signal: F.interpolate(signal, scale_factor=2.5, mode="linear", align_corners=True),
    lambda volume: F.interpolate(volume, scale_factor=1.5, mode="trilinear"),
    lambda image, grid: [
        F.grid_sample(image, grid, mode, "zeros", False) for mode in ("bilinear", "nearest", "bicubic")
    ],
    lambda image, grid: [
        F.grid_sample(image, grid, mode, "border", True) for mode in ("bilinear", "nearest", "bicubic")
    ],
    lambda image, grid: [F.grid_sample(image, grid, "bicubic", "reflection", align) for align in (False, True)],
    lambda image, square: F.affine_grid(square[:, :2], image.shape, align_corners=False),
    lambda image: (F.pixel_shuffle(image, 2), F.pixel_unshuffle(image[..., :6, :4], 2)),
    lambda image, boxes: ops.roi_align(image, [boxes], (2, 3), 0.9),
    lambda image, boxes: ops.roi_align(image, F.pad(boxes, (1, 0)), 3, 1.5, 2, aligned=True),
    lambda image, boxes: ops.roi_pool(image, F.pad(boxes, (1, 0)), (2, 3), 0.9),
    lambda boxes, scores: ops.nms(boxes, scores, 0.3),
    lambda boxes, scores, labels: ops.batched_nms(boxes, scores, labels, 0.2),
    lambda boxes: ops.generalized_box_iou(boxes, boxes),
    lambda image: ops.deform_conv2d(image, image[:, :2].repeat(1, 9, 1, 1), weights(3, 4, 3, 3), padding=1),
    # Windows
    lambda image: F.max_pool2d(image, 3, 2, 1, ceil_mode=True, return_indices=True),
    lambda image: F.max_pool2d(image, (2, 3), (3, 1), dilation=2),
    lambda image: F.max_unpool2d(*F.max_pool2d(image, 2, return_indices=True), 2, output_size=image.shape[2:]),
    lambda image: [F.avg_pool2d(image, 3, 2, 1, True, counted) for counted in (False, True)],
    lambda image: F.avg_pool2d(image, 4, 3, ceil_mode=True),
    lambda image: F.avg_pool2d(image, 2, divisor_override=3),
    lambda image: (F.adaptive_avg_pool2d(image, 1), F.adaptive_max_pool2d(image, 1)),
    lambda image: F.lp_pool2d(image, 2, 3, 2),
    lambda volume: (F.max_pool3d(volume, 2, ceil_mode=True), F.avg_pool3d(volume, 3, 1, 1)),
    lambda signal: (F.max_pool1d(signal, 2, return_indices=True), F.avg_pool1d(signal, 3, 2, 1, ceil_mode=True)),
    lambda image: F.conv2d(image, weights(6, 2, 2, 4), padding="same", dilation=(3, 1), groups=2),
    lambda image: F.conv_transpose2d(image, weights(4, 3, 3, 2), None, (2, 3), 1, (1, 2), 2, (2, 1)),
    lambda signal: F.conv_transpose1d(signal, weights(4, 1, 16), stride=8, padding=4),
    lambda volume: F.conv3d(volume, weights(3, 2, 3, 1, 2), stride=(2, 1, 3), padding=1),
    lambda image: F.unfold(image, (2, 3), (2, 1), 1, (1, 2)),
    lambda image: F.fold(F.unfold(image, 3, padding=1), image.shape[2:], 3, padding=1),
    lambda signal: signal.unfold(2, 3, 2),
    lambda image: [F.pad(image, (1, 2, 3, 0), mode) for mode in ("reflect", "replicate", "circular")],
    lambda image: F.pad(image, (-1, 2, 3, -2), value=1.5),
    # Normalizations and losses
    lambda image: (F.group_norm(image, 2, weights(4), weights(4)), F.instance_norm(image)),
    lambda image: (F.layer_norm(image.movedim(1, 3), [4]), F.rms_norm(image.movedim(1, 3), [4], weights(4), 1e-5)),
    lambda image: F.local_response_norm(image, 2, 0.5),
    lambda a: [F.normalize(a, p, 0) for p in (1, 2, 3.5)],
    lambda a: (a.softmax(0), a.log_softmax(1), F.softmin(a, 1), a.logsumexp(0)),
    lambda a: a.logcumsumexp(1),
    lambda a, labels: F.cross_entropy(a, labels, ignore_index=1),
    lambda a, labels: F.nll_loss(a, labels, reduction="none"),
    lambda a, b: (F.mse_loss(a, b), F.l1_loss(a, b), F.binary_cross_entropy_with_logits(a, b.sigmoid())),
    lambda a, b: (F.cosine_similarity(a, b), F.pairwise_distance(a, b)),
    lambda a, b: torch.cdist(a, b),
    # Elementwise
    lambda a: (F.elu(a, 0.3), F.selu(a), F.celu(a, 2.0), F.gelu(a), F.gelu(a, approximate="tanh"), F.mish(a * 30)),
    lambda a: (F.hardtanh(a), F.hardswish(a), F.hardsigmoid(a), F.hardshrink(a), F.softshrink(a), F.tanhshrink(a)),
    lambda a: (F.softplus(a * 50), F.softplus(a, 2), F.logsigmoid(a * 9), F.softsign(a), F.leaky_relu(a, -2.0)),
    lambda image: (F.prelu(image, weights(4)), F.glu(image, 1), F.relu6(image * 9), F.threshold(image, 0, 0)),
    lambda a: (a.log1p(), a.expm1(), a.log2(), a.log10(), a.rsqrt(), a.reciprocal(), a.erf(), a.tan()),
    lambda a: (a.asin(), a.acos(), a.atan(), a.sign(), a.round(), (a * 4).floor().div(2).round(), a.ceil()),
    lambda a: (a.sinh(), a.cosh(), a.asinh(), a.acosh(), a.atanh(), a.erfc(), a.sinc(), a.exp2()),
    lambda a: (a.trunc(), a.frac(), a.round(decimals=1), a.sigmoid().logit(1e-2)),
    lambda a, b: (torch.atan2(a, b), a % b, a.fmod(b), a // b, a.abs() ** b, a**-2, 2**a, a.lerp(b, 0.3)),
    lambda a, b: (a.maximum(b), a.clamp(b, b + 1), a.clamp(min=0.5, max=-0.5), a.isclose(b, 0.5), a.xlogy(b)),
    lambda a: (a.log().nan_to_num(), a.log().isnan(), (1 / a.relu()).isinf(), a.log().isfinite()),
    lambda a: (a.log().max(), a.log().amin(1), a.log().relu(), a.log().clamp(-1, 1)),
    lambda ints, index: (
        ints // (index - 5),
        ints % (index - 5),
        ints.fmod(index + 1),
        ints / (index + 1),
        ints**index,
    ),
    lambda ints, index: (ints.div(index + 1, rounding_mode="trunc"), ints.abs(), ints.sign(), ints.clamp(-2, 3)),
    lambda ints, index: (ints & index, ints | index, ints ^ index, ~ints),
    lambda ints, index: (ints << index, ints >> index),
    lambda mask, a: (mask ^ (a > 0), ~mask | (a <= 0), mask.any(0), mask.all(), mask.sum(1), mask * a),
    lambda a: [(a * 9).to(kind) for kind in (torch.int8, torch.int32, torch.bool, torch.float16, torch.float64)],
    lambda a: torch.fake_quantize_per_tensor_affine(a, 0.05, 3, -128, 127),
    # Reductions and order
    lambda image: (image.var((0, 2)), image.std(1, unbiased=False), image.mean(), image.prod(1), image.amax((1, 3))),
    lambda a: [torch.linalg.vector_norm(a, p, 1) for p in (1, 2, 3, torch.inf, -torch.inf)],
    lambda ints: (ints.argmax(1), ints.argmin(), ints.max(0), ints.cumsum(1), ints.count_nonzero()),
    lambda a: (a.topk(3), a.topk(2, 0, largest=False), a.sort(0), a.argsort(descending=True)),
    lambda a: a.kthvalue(2),
    lambda a: a.cumprod(1),
    lambda a: (a[:0].sum(0), a[:0].prod(0), a[:, :0].sum()),
    lambda ints: torch.unique(ints, return_inverse=True, return_counts=True),
    lambda ints: torch.unique_consecutive(ints.flatten()),
    lambda labels: labels.bincount(minlength=6),
    lambda a: torch.bucketize(a, torch.tensor([-1.0, 0.0, 0.5])),
    lambda ints, labels: torch.isin(ints, labels),
    # Indexing
    lambda a, mask: (a[mask], a.masked_fill(mask, -1), mask.nonzero(), torch.where(mask)),
    lambda a, b, mask: a.masked_scatter(mask, b),
    lambda scores: scores[(scores > 0.1).nonzero().squeeze()],
    lambda image, rows: (image[:, :, rows], image[:, rows % 4, :, rows % 3], image[..., None, -1, 1::2]),
    lambda a, index: (a.gather(1, index), a.take(index), a.take_along_dim(index, 0)),
    lambda a, b, index: [a.scatter_reduce(1, index, b, how) for how in ("sum", "prod", "amax", "amin")],
    lambda a, b, index: a.scatter_reduce(0, index, b, "amax", include_self=False),
    lambda a, index: (a.scatter(1, index[:, :1], 2.0), a.scatter_add(0, index[:3, :2], a)),
    lambda a, b, rows: (a.index_copy(0, rows, b[:4]), a.index_fill(0, rows, 1), a.index_add(0, rows, b[:4])),
    lambda a, labels, scores: a.index_put((labels, labels), scores, accumulate=True),
    lambda a, mask: a.index_put((mask,), torch.tensor(2.0)),
    lambda a, b: (a.slice_scatter(b[:, ::2], 1, step=2), a.select_scatter(b[0], 0, -1)),
    lambda index: (F.embedding(index, weights(4, 3)), F.one_hot(index, 5)),
    lambda index: [F.embedding_bag(index, weights(4, 3), mode=mode) for mode in ("sum", "mean", "max")],
    lambda labels: F.embedding_bag(labels, weights(4, 3), torch.tensor([0, 3, 3, 4])),
    lambda labels, index: F.embedding_bag(labels, weights(4, 3), index[0, :3].sort()[0] * torch.arange(3), mode="sum"),
    lambda a, labels: (a.repeat_interleave(2, 1), a.repeat_interleave(labels, 0)),
    # Shapes
    lambda image: (image.flip(1, 3), image.roll((2, -1), (2, 3)), image.roll(5), image.movedim(1, -1).flatten(1, 2)),
    lambda a: (a.tril(-1), a.triu(2), a.diagonal(1), a.repeat(2, 1, 3), a[:, None].expand(-1, 3, -1)),
    lambda a: (a.rot90(), a[0].diag_embed(), a.diff(dim=0)),
    lambda image: (image.chunk(3, 1), image.split([1, 3], 1), image.unbind(1), image.tensor_split(3, 1)),
    lambda a: torch.stack([part.sum(0) for part in a.split(4)[:2]]),
    lambda a, b: (torch.cat([torch.tensor([]), a]), torch.cat([a[:0], b]), torch.stack([a, b], -1)),
    lambda a: (a[:0].reshape(a.shape[1], 0), a[5:2], a[-100:100, -3:-1], a.narrow(1, -3, 2)),
    lambda a: a.as_strided((2, 3), (3, 2), 1),
    lambda a: (torch.arange(a.shape[0], 0, -2), torch.arange(0.5, a.shape[1], 0.7), torch.linspace(-1, 2, a.shape[0])),
    lambda a: (torch.eye(a.shape[0]), torch.full_like(a, 3, dtype=torch.int32), a.new_ones(a.shape[0] // 2, 2)),
    lambda row, scores: (torch.meshgrid(row, scores, indexing="xy"), torch.outer(row, scores)),
    # Products
    lambda a, b, row: (a @ b.T, a @ row, row @ row, torch.addmm(a @ a.T, a, b.T, beta=0.5, alpha=2)),
    lambda a, b, row: torch.einsum("ij,kj,j->ik", a, b, row),
    lambda image, square: (torch.einsum("nchw,ndhw->ncd", image, image), torch.einsum("...ii->...", square)),
    lambda image: torch.tensordot(image, image, ([1, 3], [1, 3])),
    lambda signal: F.bilinear(signal.mT, signal.mT, weights(3, 4, 4)),
    lambda square: (square.det(), torch.linalg.cross(square, square.mT)),
    lambda ints, index: ints @ index.T,
    lambda image: F.scaled_dot_product_attention(image, image, image, is_causal=True),
    lambda image, a: F.scaled_dot_product_attention(image, image, image, a @ a.T > 0, scale=0.3),
    lambda image: F.scaled_dot_product_attention(image, image[:, :2], image[:, 2:], enable_gqa=True),
    # Fourier transforms
    lambda wave: spectrum(wave, 64, hop_length=24),
    lambda wave: spectrum(wave, 50, center=False, normalized=True, onesided=False),
    lambda wave: torch.view_as_real(torch.fft.rfft(wave)),
    lambda wave: torch.fft.irfft(torch.fft.rfft(wave, 300), 300),
    lambda image: torch.view_as_real(torch.fft.fft2(image, norm="ortho")),
    lambda image: torch.fft.irfft2(torch.fft.rfft2(image) * 2, image.shape[2:]),
    lambda wave: torch.fft.rfft(wave, 64).angle(),
]
CASES = {inspect.getsource(f).strip(" ,\n").split(": ", 1)[1]: f for f in EXPRESSIONS}


def make(name):
    torch.manual_seed(0)
    wanted = inspect.signature(CASES[name]).parameters
    return Flat(CASES[name]), [[each[key] for key in wanted] for each in (tensors(2, 9, 7), tensors(3, 14, 11))]
