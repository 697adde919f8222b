"""The benchmark networks in PyTorch, built offline from a fixed seed.

Weights are random, but BatchNorm statistics are calibrated so that activations keep unit scale and the output
depends on the input. A name that is not defined here is looked up in timm.
"""

from pathlib import Path

import torch
from torch import nn

IMAGE_SHAPES = {"mnist": (1, 28, 28), "resnet50": (3, 224, 224), "yolov4_tiny": (3, 416, 416)}
TIMM_NAMES = {"vit_b16": "vit_base_patch16_224"}
BERT_TOKENS = 128


def conv(cin: int, cout: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(cin, cout, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(cout),
        nn.LeakyReLU(0.1),
    )


class CspBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.half_width = width // 2
        self.enter = conv(width, width, 3)
        self.first = conv(width // 2, width // 2, 3)
        self.second = conv(width // 2, width // 2, 3)
        self.mix = conv(width, width, 1)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x = self.enter(x)
        a = self.first(x[:, self.half_width :])
        mixed = self.mix(torch.cat([self.second(a), a], 1))
        return nn.functional.max_pool2d(torch.cat([x, mixed], 1), 2), mixed


class YoloV4Tiny(nn.Module):
    """Backbone and both raw heads, without box decoding or NMS."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(conv(3, 32, 3, 2), conv(32, 64, 3, 2))
        self.blocks = nn.ModuleList(CspBlock(w) for w in (64, 128, 256))
        self.neck = nn.Sequential(conv(512, 512, 3), conv(512, 256, 1))
        self.coarse = nn.Sequential(conv(256, 512, 3), nn.Conv2d(512, 255, 1))
        self.up = nn.Sequential(conv(256, 128, 1), nn.Upsample(scale_factor=2))
        self.fine = nn.Sequential(conv(384, 256, 3), nn.Conv2d(256, 255, 1))

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x = self.stem(x)
        for block in self.blocks:
            x, route = block(x)
        x = self.neck(x)
        return self.coarse(x), self.fine(torch.cat([self.up(x), route], 1))


class Bert(nn.Module):
    def __init__(self) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        self.bert = BertModel(BertConfig(), add_pooling_layer=False)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        # A ready additive mask keeps the forward pass free of host-side branches.
        dtype = self.bert.embeddings.word_embeddings.weight.dtype
        bias = (1 - attention_mask[:, None, None, :].to(dtype)) * -10000.0
        hidden = self.bert.embeddings(input_ids=input_ids, token_type_ids=torch.zeros_like(input_ids))
        return self.bert.encoder(hidden, attention_mask=bias)[0]


def untrained(name: str) -> nn.Module:
    if name == "mnist":
        return nn.Sequential(
            nn.Conv2d(1, 8, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2),
            nn.Conv2d(8, 16, 5, padding=2), nn.ReLU(), nn.MaxPool2d(3),
            nn.Flatten(), nn.Linear(256, 10),
        )  # fmt: skip
    if name == "yolov4_tiny":
        return YoloV4Tiny()
    if name == "bert_base":
        return Bert()
    if name == "resnet50":
        import torchvision

        return torchvision.models.resnet50()
    import timm

    return timm.create_model(TIMM_NAMES.get(name, name))


def image_shape(name: str) -> tuple[int, ...]:
    if name in IMAGE_SHAPES:
        return IMAGE_SHAPES[name]
    import timm

    config = timm.get_pretrained_cfg(TIMM_NAMES.get(name, name))
    return tuple(config.input_size) if config else (3, 224, 224)


def inputs(name: str, batch: int, seed: int = 1) -> dict[str, torch.Tensor]:
    rng = torch.Generator().manual_seed(seed)
    if name != "bert_base":
        return {"input": torch.randn(batch, *image_shape(name), generator=rng)}
    lengths = torch.randint(BERT_TOKENS // 2, BERT_TOKENS + 1, (batch, 1), generator=rng)
    return {
        "input_ids": torch.randint(1000, 30000, (batch, BERT_TOKENS), generator=rng),
        "attention_mask": (torch.arange(BERT_TOKENS) < lengths).long(),
    }


@torch.no_grad()
def build(name: str) -> nn.Module:
    torch.manual_seed(0)
    model = untrained(name)
    norms = {path: m for path, m in model.named_modules() if isinstance(m, nn.BatchNorm2d)}
    for path, norm in norms.items():
        # Damping each residual branch keeps a deep random network from amplifying rounding.
        norm.weight.uniform_(0.8, 1.2).mul_(0.25 if path.endswith("bn3") else 1.0)
        norm.bias.normal_(0.0, 0.2)
        norm.momentum = 1.0
    for path, weight in model.named_parameters():
        if path.endswith("bias") and not weight.any():
            weight.normal_(0.0, 0.02)
    if norms:
        model.train()(*inputs(name, 4, seed=0).values())
    return model.eval()


def output_names(name: str) -> list[str]:
    return ["coarse", "fine"] if name == "yolov4_tiny" else ["output"]


def named_outputs(name: str, result: torch.Tensor | tuple[torch.Tensor, ...]) -> dict[str, torch.Tensor]:
    return dict(zip(output_names(name), result if isinstance(result, tuple) else (result,), strict=True))


def export(name: str, model: nn.Module, path: Path) -> None:
    """Writes ONNX with a dynamic batch axis."""
    example = inputs(name, 2)
    torch.onnx.export(
        model, tuple(example.values()), str(path), dynamo=False, opset_version=17,
        input_names=list(example), output_names=output_names(name),
        dynamic_axes={tensor: {0: "batch"} for tensor in [*example, *output_names(name)]},
    )  # fmt: skip
