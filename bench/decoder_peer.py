"""One decoding step of decoder.py's architecture in PyTorch, at its best.

The cache is static and updated in place, the step is compiled by Inductor with its matrix-vector tuning, and it is
replayed as a CUDA graph. In 4 bits the products use PyTorch's packed 4-bit kernel, in BF16. Compiling takes about a
minute for each row of CSV that this prints.
"""

import statistics
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional as F

from decoder import BLOCK
from decoder import LARGE as S


class Packed(nn.Module):
    def __init__(self, k: int, n: int) -> None:
        super().__init__()
        self.codes = torch._convert_weight_to_int4pack(torch.randint(0, 256, (n, k // 2), dtype=torch.uint8), 8)
        self.scales = torch.randn(k // BLOCK, n, 2) * k**-0.5 / 4.3

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch._weight_int4pack_mm(x, self.codes, BLOCK, self.scales)


def dense(k: int, n: int) -> nn.Module:
    return nn.Linear(k, n, bias=False)


class Layer(nn.Module):
    def __init__(self, length: int, linear: Callable[[int, int], nn.Module]) -> None:
        super().__init__()
        self.qkv, self.out = linear(S.width, (S.heads + 2 * S.kv_heads) * S.head), linear(S.heads * S.head, S.width)
        self.up, self.down = linear(S.width, 2 * S.inner), linear(S.inner, S.width)
        self.norms = nn.ModuleList(nn.RMSNorm(S.width, 1e-5) for _ in range(2))
        self.register_buffer("keys", torch.randn(1, S.kv_heads, length, S.head))
        self.register_buffer("values", torch.randn(1, S.kv_heads, length, S.head))

    def forward(self, x: torch.Tensor, at: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        def rotated(t: torch.Tensor) -> torch.Tensor:
            a, b = t.chunk(2, -1)
            return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)

        q, k, v = self.qkv(self.norms[0](x)).view(1, -1, 1, S.head).split([S.heads, S.kv_heads, S.kv_heads], 1)
        self.keys[:, :, at], self.values[:, :, at] = rotated(k), v
        x = x + self.out(
            F.scaled_dot_product_attention(rotated(q), self.keys, self.values, enable_gqa=True).reshape(1, -1)
        )
        gate, up = self.up(self.norms[1](x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * up)


class Decoder(nn.Module):
    def __init__(self, length: int, linear: Callable[[int, int], nn.Module]) -> None:
        super().__init__()
        self.embedding, self.norm = nn.Embedding(S.vocabulary, S.width), nn.RMSNorm(S.width, 1e-5)
        self.layers, self.head = (
            nn.ModuleList(Layer(length, linear) for _ in range(S.layers)),
            linear(S.width, S.vocabulary),
        )
        self.register_buffer("angles", torch.randn(2, length, S.head // 2))

    def forward(self, token: torch.Tensor, at: torch.Tensor) -> torch.Tensor:
        x, (cos, sin) = self.embedding(token), self.angles[:, at]
        for layer in self.layers:
            x = layer(x, at, cos, sin)
        return self.head(self.norm(x))


@torch.no_grad()
def capture_step(past: int, int4: bool) -> Callable[[], object]:
    torch.set_default_device("cuda")
    torch.set_default_dtype(torch.bfloat16 if int4 else torch.float16)
    model = Decoder(past + 1, Packed if int4 else dense)
    step = torch.compile(model, dynamic=False, options={"coordinate_descent_tuning": True})
    token, position = torch.tensor([1]), torch.tensor([past])
    for _ in range(3):
        step(token, position)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(token, position)
    # The graph does not keep its tensors alive.
    return lambda: (graph.replay(), model, token, position)


def step_ms(replay: Callable[[], object]) -> float:
    samples = []
    for _ in range(18):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(20):
            replay()
        end.record()
        end.synchronize()
        samples.append(start.elapsed_time(end) / 20)
    return statistics.median(samples[3:])


if __name__ == "__main__":
    print("Weights,Context,PyTorch (ms)")
    for weights in ("FP16", "4 bits"):
        for context in (128, 4096):
            print(f"{weights},{context},{step_ms(capture_step(context, weights == '4 bits')):.3f}", flush=True)
