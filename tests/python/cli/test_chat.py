"""python -m stoker.chat"""

import json
import re
import subprocess
import sys

import onnx
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from decoders import VOCABULARY, decoder, greedy

TEMPLATE = "{% for m in messages %}{{ 'w1' if m.role == 'user' else 'w2' }} {{ m.content }} {% endfor %}w2"


@pytest.fixture
def folder(tmp_path):
    onnx.save(decoder("genai"), tmp_path / "model.onnx")
    tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(VOCABULARY)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    settings = json.dumps({"chat_template": TEMPLATE, "model_max_length": 99})
    (tmp_path / "tokenizer_config.json").write_text(settings, encoding="utf-8-sig")
    return tmp_path


def chat(*arguments, lines=""):
    command = [sys.executable, "-m", "stoker.chat", "--device", "cpu", "--max-length", "24", *map(str, arguments)]
    return subprocess.run(command, input=lines, capture_output=True, text=True, timeout=60)


def answers(done):
    assert done.returncode == 0, done.stderr
    found = re.findall(r"(.*)\n\[(\d+) tokens, [\d.]+ tokens/s", done.stdout)
    return [[int(word[1:]) for word in text.split()] for text, _ in found]


def test_a_conversation_remembers_what_fits(folder):
    done = chat(folder, "--max-tokens", 5, lines="w7 w8\n\nw9\nw5 w6\n")
    first = greedy([1, 7, 8, 2], 5)
    second = greedy([1, 7, 8, 2, *first, 1, 9, 2], 5)
    assert answers(done) == [first, second, greedy([1, 9, 2, *second, 1, 5, 6, 2], 5)]
    assert done.stderr.count("is forgotten") == 1


def test_an_answer_ends_at_the_models_end_token(folder):
    expected = greedy([1, 7, 2], 6)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [expected[3]]}))
    assert answers(chat(folder / "model.onnx", "--prompt", "w7")) == [expected[: expected.index(expected[3])]]


@pytest.mark.parametrize(
    ("name", "message"), [("tokenizer.json", "no tokenizer.json"), ("tokenizer_config.json", "no chat template")]
)
def test_a_missing_file_is_named(folder, name, message):
    (folder / name).unlink()
    done = chat(folder)
    assert done.returncode == 1
    assert message in done.stderr
