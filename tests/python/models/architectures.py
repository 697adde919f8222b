"""Small instances of many architectures, with seeded weights. Each maker returns a module and feeds of two shapes."""

from functools import partial

import torch

from against_torch import Flat

# ---- timm ----

STAGES = {"depths": (1, 1, 1, 1)}
TIMM = {
    "beit_base_patch16_224": {"depth": 1, "img_size": 64},
    "cait_xxs24_224": {"depth": 1, "img_size": 64},
    "coat_lite_tiny": {"serial_depths": (1, 1, 1, 1), "img_size": 64},
    "convit_tiny": {"depth": 2, "local_up_to_layer": 1, "img_size": 64},
    "ConvMixer": {"depth": 2, "dim": 32},
    "convnextv2_atto": STAGES,
    "crossvit_tiny_240": {"depth": [[1, 1, 0]], "img_size": 240},
    "davit_tiny": {"depths": (1, 1, 1, 1), "embed_dims": (24, 48, 96, 96)},
    "dla34": {},
    "edgenext_xx_small": {"depths": (1, 2, 2, 2)},
    "efficientformerv2_s0": {"depths": (1, 1, 2, 2), "img_size": 64},
    "efficientvit_b0": {"depths": (1, 1, 1, 1, 1)},
    "eva02_tiny_patch14_224": {"depth": 1, "img_size": 56},
    "fastvit_t8": {"layers": (1, 1, 1, 1)},
    "FocalNet": {**STAGES, "embed_dim": 16},
    "GlobalContextVit": {**STAGES, "embed_dim": 16, "img_size": 224},
    "ghostnetv2_100": {},
    "MlpMixer": {"num_blocks": 1, "img_size": 64},
    "hiera_tiny_224": {"stages": (1, 1, 1, 1), "embed_dim": 16, "img_size": 224},
    "inception_next_atto": STAGES,
    "legacy_seresnet18": {"layers": (1, 1, 1, 1)},
    "levit_128s": {"depth": (1, 1, 1), "img_size": 64},
    "mambaout_femto": STAGES,
    "mobilevit_xxs": {},
    "maxvit_pico_rw_256": {"img_size": 64},
    "Nest": {"depths": (1, 1, 1), "img_size": 64},
    "pit_ti_224": {"depth": (1, 1, 1), "img_size": 64},
    "MetaFormer": STAGES,
    "pvt_v2_b0": STAGES,
    "res2net50_26w_4s": {"layers": (1, 1, 1, 1)},
    "resnest14d": {},
    "sequencer2d_s": {"layers": (1, 1, 1, 1), "img_size": 56},
    "skresnet18": {"layers": (1, 1, 1, 1)},
    "swinv2_tiny_window8_256": {"depths": (2, 1, 1, 1), "embed_dim": 24, "img_size": 256},
    "test_byobnet": {},
    "test_efficientnet_evos": {},
    "test_nfnet": {},
    "tf_mobilenetv3_small_minimal_100": {},
    "tnt_s_patch16_224": {"depth": 1, "img_size": 64},
    "twins_svt_small": {"depths": (2, 1, 1, 1), "img_size": 224},
    "xcit_nano_12_p16_224": {"depth": 1, "cls_attn_layers": 1},
}


def pictures(side, *depth):
    return [[torch.randn(batch, 3, *depth, side, side)] for batch in (2, 3)]


def from_timm(name):
    import timm

    settings = TIMM[name]
    maker = getattr(timm.models, name) if name[0].isupper() else partial(timm.create_model, name)
    network = maker(num_classes=10, **settings)
    return Flat(lambda m, x: m(x), network), pictures(settings.get("img_size", 64))


# ---- transformers ----

SMALL = {
    32: "hidden_size d_model n_embd embedding_size emb_dim dim hidden_dim projection_dim word_embed_proj_dim "
    "pooler_hidden_size true_hidden_size intra_bottleneck_size output_hidden_size",
    48: "intermediate_size encoder_ffn_dim decoder_ffn_dim d_ff d_inner ffn_dim ffn_hidden_size moe_intermediate_size",
    2: "num_hidden_layers num_layers num_decoder_layers encoder_layers decoder_layers n_layer n_layers "
    "num_key_value_heads num_experts_per_tok",
    4: "num_attention_heads encoder_attention_heads decoder_attention_heads num_heads n_head n_heads num_local_experts "
    "rotary_dim",
    8: "head_dim d_kv d_head sliding_window attention_window",
    1000: "vocab_size",
}
TEXT = (
    "albert bloom convbert deberta deberta-v2 electra falcon falcon_mamba fnet gemma gemma2 gpt_bigcode gpt_neox gptj "
    "ibert llama mamba mistral mixtral mobilebert modernbert mpnet mpt nystromformer olmo2 opt phi phi3 qwen2 qwen3 "
    "rembert roberta roformer rwkv squeezebert stablelm starcoder2 xglm xlm xlnet"
).split()
TEXT_TO_TEXT = "bart blenderbot-small m2m_100 marian mbart mt5 pegasus longt5".split()
IMAGE = "clip_vision_model siglip_vision_model deit dinov2_with_registers dpt ijepa mobilenet_v2 yolos".split()
AUDIO = "hubert wavlm wav2vec2-conformer sew data2vec-audio unispeech".split()


def small_config(kind):
    import transformers

    default = transformers.AutoConfig.for_model(kind).to_dict()
    settings = {key: size for size, keys in SMALL.items() for key in keys.split() if type(default.get(key)) is int}
    settings |= {key: 1 for key in default if key.endswith("_token_id") and type(default[key]) is int}
    if "image_size" in default:
        settings["image_size"] = [64, 64] if kind == "yolos" else 64
    if "conv_dim" in default:
        settings["conv_dim"] = [16] * len(default["conv_dim"])
    return transformers.AutoConfig.for_model(kind, **settings, use_cache=False)


def tokens(batch, length):
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[1:, length - 2 :] = 0
    return [torch.randint(5, 900, (batch, length)), mask]


def from_transformers(kind):
    import transformers

    network = transformers.AutoModel.from_config(small_config(kind))
    if kind in TEXT:
        return Flat(lambda m, ids, mask: m(ids, attention_mask=mask)[0], network), [tokens(2, 12), tokens(3, 19)]
    if kind in TEXT_TO_TEXT:
        feeds = [tokens(2, 12) + tokens(2, 5)[:1], tokens(3, 19) + tokens(3, 7)[:1]]
        return Flat(lambda m, ids, mask, out: m(ids, attention_mask=mask, decoder_input_ids=out)[0], network), feeds
    feeds = pictures(64) if kind in IMAGE else [[torch.randn(2, 4000)], [torch.randn(3, 5555)]]
    return Flat(lambda m, x: m(x)[0], network), feeds


# ---- torchvision ----


def detector(name):
    """Seeded heads score everything nearly alike, and rounding would then decide the order, so they are sharpened."""
    from torchvision import models, ops

    detection, resnet = models.detection, models.ResNet(models.resnet.BasicBlock, [1] * 4)
    one_stage = name in ("fcos", "retinanet")
    layers = {f"layer{i}": str(i - 1) for i in range(1 + one_stage, 5)}
    extra = ops.feature_pyramid_network.LastLevelP6P7(64, 64) if one_stage else None
    backbone = detection.backbone_utils.BackboneWithFPN(resnet, layers, [64, 128, 256, 512][one_stage:], 64, extra)
    settings = {"num_classes": 3, "min_size": 96, "max_size": 128}
    if one_stage:
        kind = detection.FCOS if name == "fcos" else detection.RetinaNet
        network = kind(backbone, score_thresh=0.0, topk_candidates=20, detections_per_img=5, **settings)
        scorers = [network.head.classification_head.cls_logits]
    else:
        kind = {
            "faster_rcnn": detection.FasterRCNN,
            "keypoint_rcnn": detection.KeypointRCNN,
            "mask_rcnn": detection.MaskRCNN,
        }[name]
        network = kind(backbone, rpn_post_nms_top_n_test=20, box_detections_per_img=3, **settings)
        scorers = [network.rpn.head.cls_logits]
    for layer in scorers:
        layer.weight *= 20
    return Flat(lambda m, x: m([x]), network), [[torch.rand(3, *size)] for size in ((80, 100), (120, 90))]


def from_torchvision(name):
    if name in DETECTORS:
        return detector(name)
    from torchvision import models, ops

    bare = {"weights": None, "weights_backbone": None, "num_classes": 3}
    if name == "lraspp":
        return Flat(lambda m, x: m(x), models.segmentation.lraspp_mobilenet_v3_large(**bare)), pictures(64)
    if name == "r2plus1d":
        video = models.video.resnet
        network = video.VideoResNet(video.BasicBlock, [video.Conv2Plus1D] * 4, [1] * 4, video.R2Plus1dStem, 10)
        return Flat(lambda m, x: m(x), network), pictures(32, 4)
    if name == "raft":
        feeds = [[torch.randn(batch, 3, 128, 128) for _ in range(2)] for batch in (2, 3)]
        return Flat(lambda m, a, b: m(a, b, num_flow_updates=1), models.optical_flow.raft_small()), feeds
    if name == "feature_pyramid":
        feeds = [[torch.randn(2, 8, h, w), torch.randn(2, 16, h // 2, w // 2)] for h, w in ((14, 18), (23, 11))]
        return Flat(lambda m, a, b: m({"a": a, "b": b}), ops.FeaturePyramidNetwork([8, 16], 8)), feeds
    networks = {
        "alexnet": lambda: models.AlexNet(10).features,
        "densenet": lambda: models.DenseNet(8, (2, 2, 2, 2), 16, num_classes=10),
        "googlenet": lambda: models.GoogLeNet(10, aux_logits=False, init_weights=False),
        "shufflenet_v2": lambda: models.ShuffleNetV2([2, 2, 2], [24, 48, 96, 192, 64], 10),
        "squeezenet": lambda: models.squeezenet1_1(num_classes=10),
        "swin": lambda: models.SwinTransformer([4, 4], 16, [2, 2], [2, 4], [4, 4], num_classes=10),
    }
    return Flat(lambda m, x: m(x), networks[name]()), pictures(64)


DETECTORS = "faster_rcnn fcos keypoint_rcnn mask_rcnn retinanet".split()
TORCHVISION = "alexnet densenet feature_pyramid googlenet lraspp r2plus1d raft shufflenet_v2 squeezenet swin".split()

# ---- torchaudio ----


def from_torchaudio(name):
    from torchaudio import models, transforms

    def frames(width):
        return [[torch.randn(n, t, width), torch.tensor([t] + [t - 3] * (n - 1))] for n, t in ((2, 20), (3, 28))]

    if name == "conformer":
        return Flat(lambda m, x, n: m(x, n)[0], models.Conformer(16, 4, 32, 1, 7)), frames(16)
    if name == "emformer":
        return Flat(lambda m, x, n: m(x, n)[0], models.Emformer(16, 4, 32, 1, 4, right_context_length=2)), frames(16)
    if name == "deep_speech":
        return Flat(lambda m, x, _: m(x[:, None]), models.DeepSpeech(16, 32, 10)), frames(16)
    networks = {
        "conv_tasnet": lambda: models.ConvTasNet(2, 16, 32, 3, 16, 32, 2, 1),
        "mfcc": lambda: transforms.MFCC(n_mfcc=13, melkwargs={"n_mels": 20}),
        "resample": lambda: transforms.Resample(16000, 22050),
        "wav2letter": lambda: models.Wav2Letter(10),
    }
    return Flat(lambda m, x: m(x), networks[name]()), [[torch.randn(2, 1, 4000)], [torch.randn(3, 1, 5600)]]


TORCHAUDIO = "conformer conv_tasnet deep_speech emformer mfcc resample wav2letter".split()

MAKERS = {
    f"{maker.__name__.removeprefix('from_')}/{name}": partial(maker, name)
    for maker, names in (
        (from_timm, TIMM),
        (from_transformers, TEXT + TEXT_TO_TEXT + IMAGE + AUDIO),
        (from_torchvision, TORCHVISION + DETECTORS),
        (from_torchaudio, TORCHAUDIO),
    )
    for name in names
}


@torch.no_grad()
def make(name):
    """Scales that start at 0, and statistics that fit no data, would hide whole branches."""
    torch.manual_seed(0)
    module, feeds = MAKERS[name]()
    for weights in module.parameters():
        if weights.is_floating_point() and weights.min() == weights.max():
            weights += 0.2 * torch.randn_like(weights)
    norms = [m for m in module.eval().modules() if isinstance(m, torch.nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.train().momentum = 0.9
    if norms:
        module(*feeds[1])
    return module, feeds
