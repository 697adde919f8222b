"""Runs unmodified libraries on ONNX Runtime and on stoker.onnxruntime, and compares their results and times.

pip install optimum-onnx[onnxruntime] sentence-transformers rapidocr-onnxruntime piper-tts
PYTHONPATH=build/python python tests/clients/check_onnxruntime_clients.py [--models DIR] [--cuda] [CLIENT ...]

Models are downloaded from Hugging Face and exported on first use. With --cuda, Stoker's side of Optimum runs on the GPU,
through IOBinding. Times are the best of three, in seconds of the clock.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", USE_TF="0")
SENTENCES = ["The engine started at once, and ran all night.", "Nothing about this film is worth your time."]
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def from_optimum(options, kind, name, task):
    import optimum.onnxruntime

    folder = options.models / name.split("/")[1]
    if not folder.exists():
        from optimum.exporters.onnx import main_export

        main_export(name, folder, task=task, do_validation=False)
    on_gpu = {"provider": "CUDAExecutionProvider", "provider_options": {"use_tf32": 0}} if options.cuda else {}
    return getattr(optimum.onnxruntime, kind).from_pretrained(folder, **on_gpu), folder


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
    processor, speech = AutoProcessor.from_pretrained(folder), options.models / "speech.npy"
    if not speech.exists():
        np.save(speech, piper(options)())
    sound = np.load(speech)
    sound = np.interp(np.arange(0, len(sound), 22050 / 16000), np.arange(len(sound)), sound)
    features = processor(sound, sampling_rate=16000, return_tensors="pt").input_features.to(model.device)
    return lambda: processor.batch_decode(model.generate(features, language="en"), skip_special_tokens=True)


def embeddings(options):
    from huggingface_hub import hf_hub_download, snapshot_download
    from sentence_transformers import SentenceTransformer

    folder = options.models / "all-MiniLM-L6-v2"
    if not folder.exists():
        snapshot_download(
            "sentence-transformers/all-MiniLM-L6-v2", local_dir=folder, allow_patterns=["*.json", "*.txt"]
        )
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", local_dir=folder)
    model = SentenceTransformer(
        str(folder), backend="onnx", device="cpu", model_kwargs={"provider": "CPUExecutionProvider"}
    )
    return lambda: model.encode(SENTENCES * 16)


def ocr(options):
    import cv2
    from rapidocr_onnxruntime import RapidOCR

    page, reader = np.full((200, 900, 3), 255, np.uint8), RapidOCR()
    for line, text in enumerate(SENTENCES):
        cv2.putText(page, text, (20, 70 + 80 * line), cv2.FONT_HERSHEY_SIMPLEX, 1, (0, 0, 0), 2)
    return lambda: [(box, text) for box, text, _ in reader(page)[0]]


def piper(options):
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    for name in (VOICE, f"{VOICE}.json"):
        if not (options.models / name).exists():
            hf_hub_download("rhasspy/piper-voices", name, local_dir=options.models)
    voice, without_noise = PiperVoice.load(options.models / VOICE), SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: np.concatenate([part.audio_float_array for part in voice.synthesize(SENTENCES[0], without_noise)])


CLIENTS = {client.__name__: client for client in (classifier, causal, whisper, embeddings, ocr, piper)}


def measure(options):
    """In a child process, on whichever `onnxruntime` it has."""
    for name in options.clients:
        run, times = CLIENTS[name](options), []
        for _ in range(4):
            start = time.perf_counter()
            result = run()
            times.append(time.perf_counter() - start)
        (options.into / name).write_bytes(pickle.dumps((result, min(times[1:]))))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clients", nargs="*", default=list(CLIENTS))
    parser.add_argument("--models", type=Path, default=Path("build/clients"))
    parser.add_argument("--cuda", action="store_true")
    parser.add_argument("--into", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.into:
        return measure(options)

    failures = 0
    with tempfile.TemporaryDirectory() as real, tempfile.TemporaryDirectory() as ours:
        arguments = [__file__, *options.clients, "--models", options.models, "--into"]
        subprocess.run([sys.executable, *arguments, real], check=True)
        subprocess.run(
            [sys.executable, "-m", "stoker.onnxruntime", *arguments, ours, *["--cuda"] * options.cuda], check=True
        )
        for name in options.clients:
            (expected, peer), (found, own) = (pickle.loads(Path(side, name).read_bytes()) for side in (real, ours))
            if isinstance(expected, np.ndarray):
                same = found.shape == expected.shape and np.allclose(found, expected, 0, 1e-3 * np.abs(expected).max())
            else:
                same = found == expected
            failures += not same
            print(f"{name:<12}{'same' if same else 'DIFFERENT':<10} ONNX Runtime {peer:.3f} s   Stoker {own:.3f} s")
    return failures


if __name__ == "__main__":
    sys.exit(main())
