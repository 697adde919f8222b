"""The real models under test. Each function returns a network, and inputs of at least two shapes.

With `real` set, a network has its published weights where those can be downloaded. Otherwise it has the same
architecture with fewer layers and seeded weights, and needs no network.
"""

from dataclasses import dataclass, field

import timm
import torch
import torchvision
import transformers
from torch import nn

import networks
from small_networks import Tagger, UNet, YoloV8


@dataclass
class Recipe:
    network: nn.Module
    feeds: list[dict[str, torch.Tensor]]  # the first is traced
    dynamic: dict[str, dict[int, str]]
    outputs: list[str] = field(default_factory=lambda: ["output"])


class Call(nn.Module):
    """Gives a network the flat signature that `function(network, *tensors)` has."""

    def __init__(self, network, function):
        super().__init__()
        self.network, self.function = network, function

    def forward(self, *tensors):
        return self.function(self.network, *tensors)


BATCH = {0: "batch"}
TOKENS = {0: "batch", 1: "tokens"}
PICTURES = {0: "batch", 2: "height", 3: "width"}


def load(kind, repository, real, config):
    if real:
        return kind.from_pretrained(repository)
    return kind(config)


def pictures(*shapes):
    return [{"input": torch.randn(*shape)} for shape in shapes]


def tokens(batch, length):
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[1:, length - 2 :] = 0
    return {"input_ids": torch.randint(5, 900, (batch, length)), "attention_mask": mask}


def yardstick(name):
    def recipe(real):
        if name == "vit_b16" and not real:
            network = timm.create_model("vit_base_patch16_224", depth=2)
        else:
            network = networks.build(name)
        if name == "bert_base" and not real:
            del network.bert.encoder.layer[2:]
        feeds = [networks.inputs(name, batch, seed=batch) for batch in (2, 1, 3)]
        return Recipe(network, feeds, dict.fromkeys(feeds[0], BATCH), networks.output_names(name))

    return recipe


def classifier(name):
    def recipe(real):
        network = timm.create_model(name, pretrained=real)
        return Recipe(network, pictures((2, 3, 224, 224), (1, 3, 224, 224)), {"input": BATCH})

    return recipe


def distilbert(real):
    config = transformers.DistilBertConfig(n_layers=2, vocab_size=1000)
    network = load(transformers.DistilBertModel, "distilbert/distilbert-base-uncased", real, config)
    call = Call(network, lambda m, ids, mask: m(input_ids=ids, attention_mask=mask)[0])
    return Recipe(call, [tokens(2, 16), tokens(1, 45)], {"input_ids": TOKENS, "attention_mask": TOKENS})


def minilm(real):
    config = transformers.BertConfig(num_hidden_layers=2, vocab_size=1000)
    network = load(transformers.BertModel, "sentence-transformers/all-MiniLM-L6-v2", real, config)
    call = Call(network, lambda m, ids, mask: m(input_ids=ids, attention_mask=mask)[0])
    return Recipe(call, [tokens(2, 16), tokens(1, 45)], {"input_ids": TOKENS, "attention_mask": TOKENS})


def gpt2(real):
    config = transformers.GPT2Config(n_layer=2, vocab_size=1000)
    network = load(transformers.GPT2LMHeadModel, "openai-community/gpt2", real, config)
    names = [f"{layer}.{part}" for layer in range(network.config.n_layer) for part in ("key", "value")]

    def step(model, ids, mask, positions, *past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = model(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    def feed(batch, past, new):
        return {
            "input_ids": torch.randint(5, 900, (batch, new)),
            "attention_mask": torch.ones(batch, past + new, dtype=torch.long),
            "position_ids": torch.arange(past, past + new).repeat(batch, 1),
            **{f"past.{name}": torch.randn(batch, 12, past, 64) for name in names},
        }

    dynamic = {"input_ids": TOKENS, "attention_mask": {0: "batch", 1: "total"}, "position_ids": TOKENS}
    dynamic |= {f"past.{name}": {0: "batch", 2: "past"} for name in names}
    feeds = [feed(2, 5, 3), feed(1, 0, 9), feed(1, 9, 1)]
    return Recipe(Call(network, step), feeds, dynamic, ["logits", *(f"present.{name}" for name in names)])


def t5(real):
    config = transformers.T5Config(num_layers=2, vocab_size=1000)
    return load(transformers.T5ForConditionalGeneration, "google-t5/t5-small", real, config)


def t5_encoder(real):
    call = Call(t5(real).encoder, lambda m, ids, mask: m(input_ids=ids, attention_mask=mask)[0])
    return Recipe(call, [tokens(2, 16), tokens(1, 45)], {"input_ids": TOKENS, "attention_mask": TOKENS})


def decoder(network, width, shapes, encoded_axes):
    def step(model, ids, encoded):
        mask = torch.ones_like(ids)
        return model(decoder_input_ids=ids, decoder_attention_mask=mask, encoder_outputs=(encoded,), use_cache=False)[0]

    feeds = [{"input_ids": torch.randint(5, 900, (b, n)), "encoded": torch.randn(b, m, width)} for b, n, m in shapes]
    return Recipe(Call(network, step), feeds, {"input_ids": TOKENS, "encoded": encoded_axes})


def t5_decoder(real):
    return decoder(t5(real), 512, [(2, 7, 16), (1, 12, 30)], {0: "batch", 1: "source"})


def whisper(real):
    config = transformers.WhisperConfig(encoder_layers=1, decoder_layers=2)
    return load(transformers.WhisperForConditionalGeneration, "openai/whisper-tiny", real, config)


def whisper_encoder(real):
    call = Call(whisper(real).model.encoder, lambda m, x: m(x)[0])
    return Recipe(call, pictures((2, 80, 3000), (1, 80, 3000)), {"input": BATCH})


def whisper_decoder(real):
    return decoder(whisper(real), 384, [(2, 4, 1500), (1, 11, 1500)], BATCH)


def detr(real):
    backbone = transformers.ResNetConfig(depths=[1, 1, 1, 1], out_features=["stage4"])
    config = transformers.DetrConfig(encoder_layers=1, decoder_layers=2, backbone_config=backbone)
    network = load(transformers.DetrForObjectDetection, "facebook/detr-resnet-50", real, config)
    call = Call(network, lambda m, x: m(x)[:2])
    return Recipe(call, pictures((2, 3, 224, 256), (1, 3, 300, 400)), {"input": PICTURES}, ["logits", "boxes"])


def dinov2(real):
    config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, num_hidden_layers=2, image_size=518)
    call = Call(load(transformers.Dinov2Model, "facebook/dinov2-small", real, config), lambda m, x: m(x)[0])
    return Recipe(call, pictures((2, 3, 112, 140), (1, 3, 224, 224)), {"input": PICTURES})


def wav2vec2(real):
    config = transformers.Wav2Vec2Config(num_hidden_layers=2)
    call = Call(load(transformers.Wav2Vec2ForCTC, "facebook/wav2vec2-base-960h", real, config), lambda m, x: m(x)[0])
    return Recipe(call, pictures((2, 8000), (1, 20000)), {"input": {0: "batch", 1: "samples"}})


def with_unit_activations(network, example):
    """Sets BatchNorm's statistics from an example, so that a seeded network's output depends on its input."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    network.train()(example)
    return network


def yolov8(_real):
    feeds = pictures((2, 3, 256, 320), (1, 3, 640, 640))
    return Recipe(with_unit_activations(YoloV8(), feeds[0]["input"]), feeds, {"input": PICTURES})


def unet(_real):
    feeds = pictures((2, 3, 70, 90), (1, 3, 161, 128))
    return Recipe(with_unit_activations(UNet(), feeds[0]["input"]), feeds, {"input": PICTURES})


def lstm(_real):
    feeds = [{"input": torch.randint(0, 1000, shape)} for shape in ((2, 12), (3, 12), (1, 100))]
    return Recipe(Tagger(), feeds, {"input": TOKENS})


def mask_rcnn(_real):
    detection = torchvision.models.detection
    backbone = detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    network = detection.MaskRCNN(
        backbone, num_classes=4, min_size=192, max_size=256, rpn_post_nms_top_n_test=30, box_detections_per_img=6
    )
    # Seeded heads score everything nearly alike, and rounding would then decide the order.
    network.rpn.head.cls_logits.weight *= 20
    network.roi_heads.box_predictor.cls_score.weight *= 4
    call = Call(network, lambda m, x: tuple(m([x])[0].values()))
    feeds = [{"input": torch.rand(3, *size)} for size in ((160, 200), (230, 170))]
    return Recipe(call, feeds, {"input": {1: "height", 2: "width"}}, ["boxes", "labels", "scores", "masks"])


YARDSTICK = ("mnist", "resnet50", "efficientnet_b2", "yolov4_tiny", "bert_base", "vit_b16")
OTHERS = (distilbert, gpt2, t5_encoder, t5_decoder, whisper_encoder, whisper_decoder, detr, dinov2, wav2vec2)
RECIPES = {
    **{name: yardstick(name) for name in YARDSTICK},
    **{recipe.__name__: recipe for recipe in (*OTHERS, minilm, yolov8, unet, lstm, mask_rcnn)},
    "timm_resnet18": classifier("resnet18.a1_in1k"),
    "timm_resnet50": classifier("resnet50.a1_in1k"),
    "timm_efficientnet_b0": classifier("efficientnet_b0.ra_in1k"),
    "timm_mobilenetv3": classifier("mobilenetv3_large_100.ra_in1k"),
}
