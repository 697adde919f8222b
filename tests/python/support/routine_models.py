"""Small models that between them reach every routine of the CUDA back end. A new routine adds a layer here."""

import numpy as np

from support import parse, random


def model_with_every_skeleton():
    return parse(
        """(float[1,3,16,16] image, float[1,2,24,16] q, double[1,1,4,8] d, double[8,8] m, float[40,6] x, int64[40,6] at,
            float[1,5,4] boxes, float[1,1,5] scores, float[4,3,160,32] photos, float[200,600] long_rows, float[192,2400] longer_rows,
            float[1,N,4] many_boxes, float[1,1,N] many_scores, float[1,16,6,6] planes, float[1,6,6,16] pixels, float[N] line, int64[N] places_on_line)
        => (float[?,?,?,?] features, float[?,?,?,?] attended, double[?,?,?,?] wide, float[?,?] sums, float[?,?] normal,
            float[?,?] running, float[?,?] scattered, float[?,?] best, int64[?,?] kept,
            float[?,?,?,?] pooled, float[?,?] top, int64[?,?] many_kept, float[?] binned, float[?] replaced, float[?] scaled, float[?,?] long_spectrum, float[?,?,?,?] grouped, float[?,?] turned, float[?,?] gram,
            float[?,?,?] spectrum, float[?,?,?,?] crops, double[?,?,?,?] filtered, float[?,?,?,?] coded, float[?,?,?,?] projected,
            float[?,?,?,?] inverted) {
            halved = Conv<strides=[2,2]>(photos, stem_weights)  pooled = MaxPool<kernel_shape=[2,2], strides=[2,2]>(halved)
            lowered = Conv<strides=[2,1]>(photos, stem_weights)
            grouped = InstanceNormalization(lowered, gains, gains)  turned = Transpose(long_rows)
            gram = MatMul(long_rows, turned)
            stem = Conv(image, stem_weights)
            spread = Conv<group=16, pads=[1,1,1,1]>(stem, spread_weights)
            codes = QuantizeLinear(planes, overlap)  coarse = DequantizeLinear(codes, overlap)
            taps = DequantizeLinear(tap_codes, overlap)  coded = Conv<group=16>(coarse, taps)
            upright = Transpose<perm=[0,3,1,2]>(pixels)  pixel_codes = QuantizeLinear(upright, overlap)
            rough = DequantizeLinear(pixel_codes, overlap)  projection = DequantizeLinear(projection_codes, overlap)
            projected = Conv(rough, projection)
            expansion = DequantizeLinear(expansion_codes, overlap)  expanded = Conv(coarse, expansion)
            wide_codes = QuantizeLinear(expanded, overlap)  rougher = DequantizeLinear(wide_codes, overlap)
            inverted = Conv<group=16>(rougher, taps)
            mean = GlobalAveragePool(spread)  squeezed = Conv(mean, squeeze)  hidden = Relu(squeezed)
            excited = Conv(hidden, excite)  gate = Sigmoid(excited)  gated = Mul(spread, gate)
            mixed = Conv(gated, mix)
            grown = ConvTranspose<strides=[2,2]>(mixed, grow)
            features = LpPool<kernel_shape=[2,2]>(grown)
            attended = Attention(q, q, q)
            product = MatMul(d, m)  wide = Attention(product, d, d)  filtered = Conv(d, d)
            sums = ReduceSum(x, first)  normal = Softmax(x)  running = CumSum(x, zero)
            scattered = ScatterElements(x, at, x)
            best, places = TopK(x, two)  top, ranks = TopK(longer_rows, two)
            kept = NonMaxSuppression(boxes, scores, two, overlap)
            many_kept = NonMaxSuppression(many_boxes, many_scores, two, overlap)
            binned = ScatterElements<reduction="add">(line, places_on_line, line)
            replaced = ScatterElements(line, places_on_line, line)
            scaled = ScatterElements<reduction="mul">(line, places_on_line, line)
            column = Unsqueeze(line, second)  long_spectrum = DFT(column)
            signal = Unsqueeze(x, two)  spectrum = DFT(signal)
            corners = Squeeze(boxes, first)  crops = RoiAlign(image, corners, owners)
        }""",
        opset=23,
        stem_weights=random(16, 3, 3, 3),
        spread_weights=random(16, 1, 3, 3),
        tap_codes=random(16, 1, 3, 3, dtype=np.int8),
        projection_codes=random(8, 16, 1, 1, dtype=np.int8),
        expansion_codes=random(16, 16, 1, 1, dtype=np.int8),
        squeeze=random(4, 16, 1, 1),
        excite=random(16, 4, 1, 1),
        mix=random(32, 16, 1, 1),
        grow=random(32, 8, 2, 2),
        gains=random(16),
        first=[0],
        zero=0,
        two=[2],
        second=[1],
        owners=[0] * 5,
        overlap=np.float32(0.5),
    )


def recurrent_layers():
    """The last one's weight is too large for FP16, which leaves it to the general kernel."""
    return parse(
        """(float[6,3,8] x) => (float[?,?,?,?] narrow, float[?,?,?,?] wide, float[?,?,?,?] saturated) {
            narrow = LSTM<hidden_size=16>(x, w, r)  wide = RNN<hidden_size=1056>(x, wide_w, wide_r)
            saturated = RNN<hidden_size=1>(x, lone_w, huge)
        }""",
        w=random(1, 64, 8) / 3,
        r=random(1, 64, 16) / 4,
        wide_w=random(1, 1056, 8) / 8,
        wide_r=random(1, 1056, 1056) / 64,
        lone_w=np.ones((1, 1, 8), np.float32),
        huge=np.float32([[[1e6]]]),
    )


def residual_block():
    return parse(
        """(float[8,64,16,16] x) => (float[?,?,?,?] y, float[?,?,?,?] z) {
            a = Conv<pads=[1,1,1,1]>(x, wide)  b = Relu(a)  c = Conv(b, narrow)  d = Add(c, x)  e = Relu(d)
            f = Conv<pads=[1,1,1,1]>(e, wide)  y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(f)
            grown = Conv(e, narrow)  active = Relu(grown)  z = Conv<group=64, pads=[1,1,1,1]>(active, each)
        }""",
        wide=random(64, 64, 3, 3) / 24,
        narrow=random(64, 64, 1, 1) / 8,
        each=random(64, 1, 3, 3) / 3,
    )


def encoder_layer():
    return parse(
        """(float[4,128,128] x) => (float[?,?,?] y) {
            q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
            attended = Attention<q_num_heads=2, kv_num_heads=2>(q, k, v)
            mixed = MatMul(attended, wo)  sum = Add(mixed, x)  y = LayerNormalization(sum, gain)
        }""",
        opset=23,
        **{name: random(128, 128) / 11 for name in ("wq", "wk", "wv", "wo")},
        gain=random(128),
    )


def quantized_layer():
    return parse(
        """(float[256,128] x) => (float[?,?] y) {
            codes = QuantizeLinear(x, step, zero)  a = DequantizeLinear(codes, step, zero)
            b = DequantizeLinear(w, step, zero)  y = MatMul(a, b)
        }""",
        step=np.float32(1 / 32),
        zero=np.int8(0),
        w=random(128, 128, dtype=np.int8),
    )


def decoder_layer():
    return parse(
        """(float[1,1,128] x, float[1,1,300,32] k, float[1,1,300,32] v, int32[1] last, float[80,128] rows)
            => (float[?,?,?] y, float[?,?,?,?] new_k, float[?,?,?,?] new_v, float[?,?] z, float[?,?] nf4) {
            normed = RMSNormalization(x, gain)
            qkv = com.microsoft.MatMulNBits<K=128, N=128, bits=4, block_size=32>(normed, codes, scales)
            y, new_k, new_v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(qkv, , , k, v, last, total)
            z = com.microsoft.MatMulNBits<K=128, N=128, bits=4, block_size=32>(rows, codes, scales)
            nf4 = com.microsoft.MatMulBnb4<K=128, N=8, block_size=32, quant_type=1>(rows, nf4_codes, peaks)
        }""",
        opset=23,
        domains=["com.microsoft"],
        gain=random(128),
        codes=random(128, 4, 16, dtype=np.uint8, high=256),
        nf4_codes=random(512, dtype=np.uint8, high=256),
        peaks=random(32),
        scales=random(128, 4) / 50,
        total=np.int32(300),
    )


def other_convolutions():
    return parse(
        """(float[1,32,4,16,16] volume, float[2,32,16,16] x) => (float[?,?,?,?,?] y, float[?,?,?,?] z) {
            deep = Conv<pads=[1,1,1,1,1,1]>(volume, cube)  y = ConvTranspose<strides=[2,2,2]>(deep, cube)
            grouped = Conv<group=4, pads=[1,1,1,1]>(x, narrow)  large = Resize(grouped, , scales)
            z = Conv<pads=[1,1,1,1]>(large, square)
        }""",
        cube=random(32, 32, 3, 3, 3) / 30,
        narrow=random(32, 8, 3, 3) / 8,
        square=random(32, 32, 3, 3) / 17,
        scales=np.array([1, 1, 2, 2], np.float32),
    )


def narrow_mlp():
    return parse(
        """(float[512,64] x) => (float[?,?] y) {
            a = MatMul(x, square)  normed = LayerNormalization(a, gain, gain)
            wide = MatMul(normed, up)  hidden = Gelu(wide)  narrow = MatMul(hidden, down)  y = Add(narrow, a)
        }""",
        square=random(64, 64) / 8,
        gain=random(64),
        up=random(64, 320) / 8,
        down=random(320, 64) / 18,
    )


def short_mlp():
    return parse(
        """(float16[100,256] x) => (float16[?,?] y) {
            normed = LayerNormalization(x, gain, gain)
            wide = MatMul(normed, up)  hidden = Gelu(wide)  narrow = MatMul(hidden, down)  y = Add(narrow, normed)
        }""",
        gain=random(256, dtype=np.float16),
        up=random(256, 512, dtype=np.float16) / 16,
        down=random(512, 256, dtype=np.float16) / 23,
    )


def odd_tiles():
    """Short tiles in pairs, and long ones that are trimmed to fit."""
    return parse(
        """(float16[100,576] few, float16[2048,576] many) => (float16[?,?] y, float16[?,?] z) {
            y = MatMul(few, wide)  z = MatMul(many, narrow)
        }""",
        wide=random(576, 1536, dtype=np.float16) / 16,
        narrow=random(576, 1152, dtype=np.float16) / 16,
    )


MODELS = (
    other_convolutions,
    narrow_mlp,
    short_mlp,
    odd_tiles,
    recurrent_layers,
    decoder_layer,
    model_with_every_skeleton,
    residual_block,
    encoder_layer,
    quantized_layer,
)
