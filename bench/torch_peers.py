"""PyTorch at its fastest on the GPU: channels-last, inputs already converted, replayed as a CUDA graph.

`graph` folds BatchNorm and lets cuDNN autotune, `compile` is Inductor with frozen weights, and `autotune` is the
same with max-autotune.
"""

import itertools
from collections.abc import Callable

import torch

import networks

MODES = ("graph", "compile", "autotune")
DTYPES = {"fp32": torch.float32, "tf32": torch.float32, "bf16": torch.bfloat16}


def fold_batch_norms(model: torch.nn.Module) -> None:
    """Folds each BatchNorm into the convolution registered just before it."""
    for parent in list(model.modules()):
        children = list(parent.named_children())
        for (conv_name, conv), (norm_name, norm) in itertools.pairwise(children):
            if isinstance(conv, torch.nn.Conv2d) and isinstance(norm, torch.nn.BatchNorm2d):
                setattr(parent, conv_name, torch.nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, getattr(norm, "act", torch.nn.Identity()))


@torch.no_grad()
def capture(
    mode: str, name: str, precision: str, inputs: dict[str, torch.Tensor]
) -> tuple[Callable[[], object], dict[str, torch.Tensor]]:
    """A function that runs the model, and the tensors that it writes. Precisions below FP16 run in FP16."""
    dtype = DTYPES.get(precision, torch.float16)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    model = networks.build(name)
    fold_batch_norms(model)
    model = model.to("cuda", dtype, memory_format=torch.channels_last)
    arguments = [x.to(dtype, memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs.values()]
    if mode != "graph":
        torch.compiler.reset()
        model = torch.compile(model, dynamic=False, options={"freezing": True, "max_autotune": mode == "autotune"})
    for _ in range(3):
        model(*arguments)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = networks.named_outputs(name, model(*arguments))

    def replay(_kept_alive: object = (model, arguments)) -> None:
        graph.replay()

    return replay, outputs
