"""Programs that use ONNX Runtime through a library. Each loads its models, and returns a call that gives a result."""

import os

import numpy as np

SENTENCES = ["The engine started at once, and ran all night.", "Nothing about this film is worth your time."]
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

# ---- Inputs and models ----


def speech(options):
    """At 16 kHz."""
    path = options.models / "speech.npy"
    if not path.exists():
        np.save(path, piper(options)())
    sound = np.load(path)
    return np.interp(np.arange(0, len(sound), 22050 / 16000), np.arange(len(sound)), sound).astype(np.float32)


def page():
    import cv2

    picture = np.full((200, 900, 3), 255, np.uint8)
    for line, text in enumerate(SENTENCES):
        cv2.putText(picture, text, (20, 70 + 80 * line), cv2.FONT_HERSHEY_SIMPLEX, 1, (0, 0, 0), 2)
    return picture


def minilm(options):
    from huggingface_hub import hf_hub_download, snapshot_download

    folder = options.models / "all-MiniLM-L6-v2"
    if not folder.exists():
        snapshot_download(
            "sentence-transformers/all-MiniLM-L6-v2", local_dir=folder, allow_patterns=["*.json", "*.txt"]
        )
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", local_dir=folder)
    return folder


def seeded(options, name, make, side):
    """For a library whose own models are on no hub: a network of the same interface."""
    import torch

    path = options.models / f"{name}.onnx"
    if not path.exists():
        torch.manual_seed(0)
        torch.onnx.export(make().eval(), torch.zeros(1, 3, side, side), path, dynamo=False)
    return str(path)


def from_optimum(options, kind, name, task):
    import optimum.onnxruntime

    folder = options.models / name.split("/")[1]
    if not folder.exists():
        from optimum.exporters.onnx import main_export

        main_export(name, folder, task=task, do_validation=False)
    on_gpu = {"provider": "CUDAExecutionProvider", "provider_options": {"use_tf32": 0}} if options.cuda else {}
    return getattr(optimum.onnxruntime, kind).from_pretrained(folder, **on_gpu), folder


# ---- The programs ----


def classifier(options):
    from transformers import AutoTokenizer

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model, folder = from_optimum(options, "ORTModelForSequenceClassification", name, "text-classification")
    tokens = AutoTokenizer.from_pretrained(folder)(SENTENCES, padding=True, return_tensors="pt").to(model.device)
    return lambda: model(**tokens).logits.cpu().numpy()


def causal(options):
    from transformers import AutoTokenizer

    model, folder = from_optimum(options, "ORTModelForCausalLM", "distilbert/distilgpt2", "text-generation-with-past")
    tokens = AutoTokenizer.from_pretrained(folder)(SENTENCES[0], return_tensors="pt").to(model.device)
    return lambda: model.generate(**tokens, max_new_tokens=16, do_sample=False, pad_token_id=0).tolist()


def whisper(options):
    from transformers import AutoProcessor

    task = "automatic-speech-recognition-with-past"
    model, folder = from_optimum(options, "ORTModelForSpeechSeq2Seq", "openai/whisper-tiny", task)
    processor = AutoProcessor.from_pretrained(folder)
    features = processor(speech(options), sampling_rate=16000, return_tensors="pt").input_features.to(model.device)
    return lambda: processor.batch_decode(model.generate(features, language="en"), skip_special_tokens=True)


def embeddings(options):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(
        str(minilm(options)), backend="onnx", device="cpu", model_kwargs={"provider": "CPUExecutionProvider"}
    )
    return lambda: model.encode(SENTENCES * 16)


def ocr(options):
    from rapidocr_onnxruntime import RapidOCR

    reader, picture = RapidOCR(), page()
    return lambda: [(box, text) for box, text, _ in reader(picture)[0]]


def piper(options):
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    for name in (VOICE, f"{VOICE}.json"):
        if not (options.models / name).exists():
            hf_hub_download("rhasspy/piper-voices", name, local_dir=options.models)
    voice, without_noise = PiperVoice.load(options.models / VOICE), SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: np.concatenate([part.audio_float_array for part in voice.synthesize(SENTENCES[0], without_noise)])


def kokoro(options):
    from huggingface_hub import hf_hub_download
    from kokoro_onnx import Kokoro

    folder = options.models / "kokoro"
    if not (folder / "voices.npz").exists():
        hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", local_dir=folder)
        np.savez(folder / "voices.npz", seeded=np.random.default_rng(0).normal(0, 0.1, (510, 1, 256)).astype("f4"))
    speaker = Kokoro(str(folder / "onnx/model.onnx"), str(folder / "voices.npz"))
    # Only the length can be compared. The model takes the phases of near silence, which follow from rounding.
    return lambda: len(speaker.create("ði ˈɛndʒɪn stˈɑːɹɾᵻd.", "seeded", is_phonemes=True, trim=False)[0])


def silero(options):
    import torch
    from silero_vad import load_silero_vad

    model, sound = load_silero_vad(onnx=True), torch.from_numpy(speech(options))
    return lambda: model.audio_forward(sound, 16000).numpy()


def faster_whisper(options):
    from faster_whisper.vad import get_speech_timestamps, get_vad_model

    get_vad_model()
    sound = np.tile(np.pad(speech(options), 24000), 8)
    return lambda: get_speech_timestamps(sound)


def fastembed(options):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    model = TextEmbedding(name, str(options.models), specific_model_path=str(minilm(options)), cuda=False)
    return lambda: np.array(list(model.embed(SENTENCES * 16)))


def magika(options):
    from magika import Magika

    model, texts = Magika(), [b"#include <stdio.h>\nint main(void) { return puts(__FILE__); }\n", b'{"a": [1, 2, 3]}']
    return lambda: [(found.output.label.value, round(found.score, 3)) for found in map(model.identify_bytes, texts)]


def ddddocr(options):
    import cv2
    from ddddocr import DdddOcr

    reader, word = DdddOcr(show_ad=False), cv2.imencode(".png", page()[40:85, 10:195])[1].tobytes()
    return lambda: reader.classification(word)


def ultralytics(options):
    import torch
    from ultralytics import YOLO
    from ultralytics.nn.autobackend import AutoBackend

    path = options.models / "yolo11n.onnx"
    if not path.exists():
        torch.manual_seed(0)
        YOLO("yolo11n.yaml").save(path.with_suffix(".pt"))
        YOLO(path.with_suffix(".pt")).export(format="onnx", simplify=False)
    device = torch.device("cuda:0" if options.cuda else "cpu")
    model, picture = AutoBackend(str(path), device), torch.linspace(0, 1, 640, device=device).repeat(1, 3, 640, 1)
    return lambda: model(picture).cpu().numpy()


def rembg(options):
    import torch
    from rembg import new_session, remove

    def make():
        import torchvision

        backbone = torchvision.models.resnet18()
        head = torch.nn.Conv2d(512, 1, 1), torch.nn.Upsample(scale_factor=32, mode="bilinear")
        return torch.nn.Sequential(*list(backbone.children())[:-2], *head)

    os.environ["U2NET_HOME"] = str(options.models)
    session, picture = new_session("u2net_custom", model_path=seeded(options, "mask", make, 320)), page()
    return lambda: remove(picture, session=session, only_mask=True).mean(axis=0)


def insightface(options):
    import torchvision
    from insightface.model_zoo import get_model

    path = seeded(options, "face", lambda: torchvision.models.resnet50(num_classes=512), 112)
    model, picture = get_model(path, providers=["CPUExecutionProvider"]), page()
    return lambda: model.get_feat(picture)


CLIENTS = {
    client.__name__: client
    for client in (
        classifier, causal, whisper, embeddings, ocr, piper, kokoro, silero, faster_whisper, fastembed, magika, ddddocr,
        ultralytics, rembg, insightface,
    )
}  # fmt: skip
