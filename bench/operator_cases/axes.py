"""Operators that work along an axis."""

import numpy as np

import operator_peers as peers
from operator_cases.kit import (
    call,
    case,
    codes,
    flags,
    image,
    integers,
    normal,
    number,
    on_first,
    sizes,
    tokens,
    typed,
    uniform,
    words,
)

for op, name in {"Sum": "sum", "Mean": "mean", "Max": "amax", "Min": "amin", "LogSumExp": "logsumexp"}.items():
    case(f"Reduce{op}", lambda n: [tokens(n), sizes(1)], on_first(name, 1, keepdim=True))
    case(f"Reduce{op}/columns", lambda n: [tokens(n), sizes(0)], on_first(name, 0, keepdim=True))
case("ReduceSum/all", lambda n: [tokens(n)], call("sum"))
case("ReduceProd", lambda n: [uniform(256 * n, 768, low=0.9, high=1.1), sizes(1)], on_first("prod", 1))
case("ReduceL1", lambda n: [tokens(n), sizes(1)], on_first("norm", 1, 1))
case("ReduceL2", lambda n: [tokens(n), sizes(1)], on_first("norm", 2, 1))
case("ReduceSumSquare", lambda n: [tokens(n), sizes(1)], lambda _, x, axes: x.square().sum(1))
case("ReduceLogSum", lambda n: [uniform(256 * n, 768), sizes(1)], lambda _, x, axes: x.sum(1).log())
case("ArgMax", lambda n: [tokens(n)], call("argmax", 1), axis=1)
case("ArgMin", lambda n: [image(n)], call("argmin", 1), axis=1)
case("Hardmax", lambda n: [tokens(n)], peers.hardmax)
case("CumSum", lambda n: [tokens(n), number(1, np.int64)], on_first("cumsum", 1))
case("CumSum/line", lambda n: [normal(100_000 * n), number(0, np.int64)], on_first("cumsum", 0))
case("Softmax", lambda n: [tokens(n)], call("softmax", 1))
case("Softmax/channels", lambda n: [image(n)], call("softmax", 1), axis=1)
case("LogSoftmax", lambda n: [tokens(n)], call("log_softmax", 1))
case("TopK", lambda n: [normal(8 * n, 25_000), sizes(100)], on_first("topk", 100), outputs=2)
case("TopK/sort", lambda n: [normal(1, 20_000 * n), sizes(20_000 * n)], on_first("sort"), outputs=2)
case("Unique", lambda n: [integers(1000, 20_000 * n)], call("unique"))
case("NonZero", lambda n: [normal(256 * n, 768) > 1], call("nonzero"))
case("Compress", lambda n: [normal(100_000 * n), flags(100_000 * n)], call("masked_select"))
case("ReduceSum/short", lambda n: [normal(50_000 * n, 4), sizes(1)], on_first("sum", 1))
case("ReduceSum/int64", lambda n: [integers(99, 256 * n, 768), sizes(1)], on_first("sum", 1))
case("ReduceSum/float64", lambda n: [typed(np.float64, 256 * n, 768), sizes(1)], on_first("sum", 1))
case("ReduceMax/int32", lambda n: [words(256 * n, 768), sizes(1)], on_first("amax", 1))
case("ReduceMax/uint8", lambda n: [codes(256 * n, 768), sizes(1)], on_first("amax", 1))
case("ReduceMax/classes", lambda n: [normal(2500 * n, 80), sizes(1)], on_first("amax", 1))
case("ReduceMean/channels", lambda n: [image(n), sizes(1)], on_first("mean", 1))
case("ReduceMean/pixels", lambda n: [normal(n, 2048, 7, 7), sizes(2, 3)], on_first("mean", (2, 3)))
case("ArgMax/short", lambda n: [normal(20_000 * n, 10)], call("argmax", 1), axis=1)
case("ArgMax/int32", lambda n: [words(256 * n, 768)], call("argmax", 1), axis=1)
case("ArgMax/last", lambda n: [tokens(n)], call("argmax", 1), axis=1, select_last_index=1)
case("CumSum/columns", lambda n: [tokens(n), number(0, np.int64)], on_first("cumsum", 0))
case("CumSum/int64", lambda n: [integers(2, 256 * n, 768), number(1, np.int64)], on_first("cumsum", 1))
case("CumProd", lambda n: [uniform(256 * n, 768, low=0.9, high=1.1), number(1, np.int64)], on_first("cumprod", 1))
case("Softmax/short", lambda n: [normal(20_000 * n, 10)], call("softmax", 1))
case("Softmax/vocabulary", lambda n: [normal(4 * n, 50_000)], call("softmax", 1))
case("TopK/experts", lambda n: [normal(2000 * n, 64), sizes(4)], on_first("topk", 4), outputs=2)
case("TopK/one", lambda n: [tokens(n), sizes(1)], on_first("topk", 1), outputs=2)
case("TopK/columns", lambda n: [tokens(n), sizes(10)], on_first("topk", 10, 0), axis=0, outputs=2)
case("NonZero/float32", lambda n: [np.maximum(tokens(n), 0)], call("nonzero"))
case("Compress/rows", lambda n: [tokens(n), flags(256 * n)], lambda _, x, kept: x[kept], axis=0)
case("SoftmaxCrossEntropyLoss", lambda n: [tokens(n), integers(768, 256 * n)], call("cross_entropy"))
case("NegativeLogLikelihoodLoss", lambda n: [image(n), integers(64, n, 56, 56)], call("nll_loss"))
