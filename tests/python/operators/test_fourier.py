"""DFT and STFT against NumPy's FFT."""

import numpy as np
import pytest

from support import assert_close, build, check_node, constant, parse, random


def as_complex(x):
    return x[..., 0] + (1j * x[..., 1] if x.shape[-1] == 2 else 0)


def as_parts(y, dtype):
    return np.stack([y.real, y.imag], -1).astype(dtype)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-14)])
@pytest.mark.parametrize(("parts", "inverse"), [(1, 0), (2, 0), (2, 1)])
def test_every_kind_of_length_from_one_engine(device, dtype, tolerance, parts, inverse):
    kind = {np.float32: "float", np.float64: "double"}[dtype]
    engine = build(parse(f"({kind}[rows,n,{parts}] x) => (y) {{ y = DFT<inverse={inverse}>(x) }}"), device)
    for length in (1, 2, 3, 4, 5, 7, 8, 11, 13, 30, 49, 64, 97, 210, 400, 1009, 2050, 4100):
        x = random(3, length, parts, dtype=dtype)
        wanted = (np.fft.ifft if inverse else np.fft.fft)(as_complex(x.astype(np.float64)))
        assert_close(engine.run({"x": x})["y"], as_parts(wanted, dtype), tolerance, f"length {length}")


@pytest.mark.parametrize(
    "length", [pytest.param(42, marks=pytest.mark.smoke("sm_80")), 43, 4096, 16000, 65536, 100_003]
)
def test_a_real_signal_has_exactly_real_ends(device, length):
    x = random(2, length, 1)
    y = build(parse(f"(float[2,{length},1] x) => (y) {{ y = DFT<onesided=1>(x) }}"), device).run({"x": x})["y"]
    assert_close(y, as_parts(np.fft.rfft(x[..., 0].astype(np.float64)), np.float32), 2e-6)
    ends = y[:, [0] if length % 2 else [0, -1], 1]
    assert not ends.any() and not np.signbit(ends).any()


def test_a_long_transform_can_be_verified(device):
    engine = build(parse("(float[1,n,2] x) => (y) { y = DFT(x) }"), device)
    assert engine.verify({"x": random(1, 2**10 * 3 * 5 * 13, 2)})["ok"]


@pytest.mark.parametrize("length", [6, 11, 16, 21])
def test_a_length_cuts_or_pads(device, length):
    x = random(9, 3, 2)
    for onesided, transform in enumerate([np.fft.ifft, np.fft.irfft]):
        model = parse(
            f"(float[9,3,2] x) => (y) {{ y = DFT<inverse=1, onesided={onesided}>(x, n, axis) }}", n=length, axis=0
        )
        wanted = as_parts(transform(as_complex(x), length, 0), np.float32)
        engine = build(model, device)
        assert_close(engine.run({"x": x})["y"], wanted[..., : 2 - onesided], 1e-5)
        assert engine.verify({"x": x})["ok"]


@pytest.mark.parametrize(("length", "onesided"), [(400, 1), (26, 0)])
def test_frames(device, length, onesided):
    arguments = random(2, 1000, 1), constant(160), constant(random(length)), constant(length)
    check_node("STFT", device, *arguments, onesided=onesided)
