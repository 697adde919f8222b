"""SmolLM2-135M-Instruct as its exporters write it, against PyTorch and ONNX Runtime."""

import functools
import os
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


@functools.cache
def original():
    import torch
    import transformers

    messages = [{"role": "user", "content": "Explain why the sky is blue."}]
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]
    return transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).eval(), tokenizer, prompt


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


def exported(form):
    folder = FOLDER / f"smollm2_{form}"
    if not (folder / "model.onnx").exists() and form == "torch":
        export_with_torch(folder)
    elif not (folder / "model.onnx").exists():
        options = ["-m", NAME, "-o", folder, "-p", form, "-e", "cuda" if form == "fp16" else "cpu"]
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", *options, "-c", FOLDER / "downloads"]
        command += ["--extra_options", "hf_token=false"]
        subprocess.run(command, check=True, env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"})
    return folder


@pytest.mark.parametrize("form", ["fp32", "torch"])
def test_greedy_tokens_in_fp32_are_pytorchs(device, form):
    import torch

    model, _, prompt = original()
    expected = model.generate(torch.tensor([prompt]), max_new_tokens=24, do_sample=False)[0, len(prompt) :].tolist()
    assert list(stoker.Generator(build(exported(form), device), 128).generate(prompt, 24)) == expected


@pytest.mark.parametrize(("form", "tolerance"), [("fp16", 1e-2), ("int4", 5e-2)])
def test_narrow_logits_are_onnx_runtimes(device, form, tolerance):
    """In 4 bits, ONNX Runtime rounds the activations to 8."""
    path, prompt = exported(form) / "model.onnx", original()[2]
    engine = stoker.build(path, device)
    inputs = {port.name: np.zeros((1, 3, 0, 64), port.dtype) for port in engine.inputs}
    inputs |= {"input_ids": np.int64([prompt]), "attention_mask": np.ones((1, len(prompt)), np.int64)}
    (expected,) = open_session(path).run(["logits"], inputs)
    assert relative_error(engine.run(inputs)["logits"], expected) <= tolerance


@pytest.mark.parametrize("form", ["fp32", "fp16", "int4", "torch"])
def test_it_chats(device, form):
    command = [sys.executable, "-m", "stoker.chat", exported(form), "--device", device, "--prompt", QUESTION]
    assert "Paris" in subprocess.run(command, check=True, capture_output=True, text=True).stdout
