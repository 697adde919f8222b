"""SmolLM2-135M-Instruct as its exporters write it, against PyTorch and ONNX Runtime."""

import functools
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import stoker
from model_files import FOLDER, open_session, relative_error
from support import build

pytestmark = pytest.mark.models
NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France?"


def downloaded():
    from huggingface_hub import snapshot_download

    folder = FOLDER / "smollm2_original"
    if not (folder / "model.safetensors").exists():
        snapshot_download(NAME, local_dir=folder, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    return folder


@functools.cache
def original():
    import torch
    import transformers

    messages = [{"role": "user", "content": "Explain why the sky is blue."}]
    tokenizer = transformers.AutoTokenizer.from_pretrained(downloaded())
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]
    model = transformers.AutoModelForCausalLM.from_pretrained(downloaded(), dtype=torch.float32)
    return model.eval(), tokenizer, prompt


def export_with_torch(folder):
    import torch
    import transformers

    model, tokenizer, _ = original()
    names = [f"{layer}.{part}" for layer in range(model.config.num_hidden_layers) for part in ("key", "value")]

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, input_ids, attention_mask, position_ids, past):
            cache = transformers.DynamicCache()
            for layer in range(len(past) // 2):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            logits = self.model(input_ids, attention_mask, position_ids, cache, use_cache=True).logits
            return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    tokens, mask = torch.ones(2, 3, dtype=torch.long), torch.ones(2, 8, dtype=torch.long)
    by_token = {0: "batch", 1: "tokens"}
    tokenizer.save_pretrained(folder)
    torch.onnx.export(
        Step().eval(),
        (tokens, mask, torch.arange(5, 8).repeat(2, 1), [torch.randn(2, 3, 5, 64) for _ in names]),
        folder / "model.onnx",
        opset_version=23,
        input_names=["input_ids", "attention_mask", "position_ids", *(f"past_key_values.{name}" for name in names)],
        output_names=["logits", *(f"present.{name}" for name in names)],
        dynamic_shapes=(by_token, {0: "batch", 1: "total"}, by_token, [{0: "batch", 2: "past"}] * len(names)),
    )


def export(form, folder):
    if form == "torch":
        return export_with_torch(folder)
    if form == "optimum":
        if not shutil.which("optimum-cli"):
            pytest.skip(
                "needs optimum-cli on the PATH; install optimum-onnx apart, since it pins an older transformers"
            )
        command = ["optimum-cli", "export", "onnx", "-m", downloaded(), "--task", "text-generation-with-past", folder]
    else:
        options = ["-m", NAME, "-o", folder, "-p", form, "-e", "cuda" if form == "fp16" else "cpu"]
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", *options, "-c", FOLDER / "downloads"]
        command += ["--extra_options", "hf_token=false"]
    return subprocess.run(command, check=True, env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"})


def exported(form):
    folder = FOLDER / f"smollm2_{form}"
    if not (folder / "model.onnx").exists():
        export(form, folder)
    return folder


def logits_in_steps(run, ports, tokens, prompt_length):
    """Those of a prompt, and then of each further token by itself, with the cache that the last run gave."""
    caches = {name: np.zeros((1, 3, 0, 64), dtype) for name, dtype in ports.items() if name.startswith("past")}
    logits = []
    for end in range(prompt_length, len(tokens) + 1):
        span = np.arange(end - 1 if logits else 0, end)[None]
        given = {"input_ids": np.int64(tokens)[span], "attention_mask": np.ones((1, end), np.int64)}
        given |= {"position_ids": span} if "position_ids" in ports else {}
        found = run(given | caches)
        caches = {name: found[name.replace("past_key_values", "present")] for name in caches}
        logits.append(found["logits"][0])
    return np.concatenate(logits)


@functools.cache
def greedy_answer():
    import torch

    model, _, prompt = original()
    return model.generate(torch.tensor([prompt]), max_new_tokens=24, do_sample=False)[0, len(prompt) :].tolist()


@pytest.mark.parametrize("form", ["fp32", "optimum", "torch"])
def test_greedy_tokens_in_fp32_are_pytorchs(device, form):
    prompt = original()[2]
    generator = stoker.Generator(build(exported(form), device), 128)
    assert list(generator.generate(prompt, 24)) == greedy_answer()
    assert [step[1] for step in generator.generate([prompt[:9], prompt, prompt[:20]], 24)] == greedy_answer()


@pytest.mark.parametrize(
    ("form", "precision", "tolerance"),
    [
        ("fp16", None, 1e-2),
        ("int4", None, 5e-2),
        ("int4", "fp16", 5e-2),
        ("optimum", "fp16", 1e-2),
        ("torch", None, 1e-2),
    ],
)
def test_narrow_logits_are_onnx_runtimes(device, form, precision, tolerance):
    """In 4 bits, ONNX Runtime rounds the activations to 8."""
    path, prompt = exported(form) / "model.onnx", original()[2]
    engine, session = build(path, device, precision=precision), open_session(path)
    ports, names = {port.name: port.dtype for port in engine.inputs}, [port.name for port in engine.outputs]
    tokens = prompt + greedy_answer()[:4]
    found = logits_in_steps(engine.run, ports, tokens, len(prompt))
    expected = logits_in_steps(
        lambda inputs: dict(zip(names, session.run(names, inputs), strict=True)), ports, tokens, len(prompt)
    )
    errors = relative_error(found, expected), relative_error(found[-4:], expected[-4:])
    assert max(errors) <= tolerance


def chat(model, device):
    command = [sys.executable, "-m", "stoker.chat", model, "--device", device, "--prompt", QUESTION]
    answer = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return answer


def test_it_chats_from_a_folder(device):
    assert "Paris" in chat(exported("int4"), device)


@pytest.mark.parametrize("form", ["fp32", "fp16", "optimum", "torch"])
def test_it_chats_from_an_engine(device, form, tmp_path):
    shutil.copytree(exported(form), tmp_path, ignore=shutil.ignore_patterns("model.*"), dirs_exist_ok=True)
    build(exported(form), device, precision=None).save(tmp_path / "model.engine")
    assert "Paris" in chat(tmp_path / "model.engine", device)
