"""Generating tokens: each exported form of a cache, batches, reuse, sampling, and what is refused."""

import functools

import numpy as np
import onnx
import pytest

import stoker
from decoders import FORMS, VOCABULARY, decoder, greedy, next_logits
from manual import examples, run_example
from support import build, parse

PROMPT = [3, 14, 15, 9, 2, 6]


@functools.cache
def engine_for(form, device):
    return build(decoder(form), device)


@pytest.fixture
def generator(device):
    return stoker.Generator(engine_for("genai", device), max_length=40)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_likeliest_tokens(device, form):
    generator = stoker.Generator(engine_for(form, device), max_length=20)
    assert list(generator.generate(PROMPT)) == greedy(PROMPT, 14)

    prompts = [PROMPT[:2], [7] * 17, PROMPT]
    steps = list(generator.generate(prompts, max_tokens=5))
    expected = [greedy(prompts[0], 5), [*greedy(prompts[1], 3), None, None], greedy(prompts[2], 5)]
    assert [list(answer) for answer in zip(*steps, strict=True)] == expected


def test_a_window_sized_cache(device):
    engine = build(decoder("genai", local_window_size=4, sliding_window_cache=1), device)
    assert list(stoker.Generator(engine, max_length=20).generate(PROMPT)) == greedy(PROMPT, 14, window=4)


def test_a_long_prompt_goes_in_pieces():
    prompt = np.random.default_rng(0).integers(0, VOCABULARY, 300)
    generator = stoker.Generator(engine_for("optimum", "cpu"), max_length=320)
    assert list(generator.generate(prompt, 3)) == greedy(prompt, 3)


@pytest.mark.parametrize("form", ["genai", "offsets"])
def test_prompts_that_continue_or_leave_the_last(device, form):
    generator = stoker.Generator(engine_for(form, device), max_length=40)
    answer = list(generator.generate(PROMPT, 4))
    for prompt in ([*PROMPT, *answer, 1, 2], PROMPT, [*PROMPT[:3], 40, 41], [8]):
        assert list(generator.generate(prompt, 4)) == greedy(prompt, 4)


def test_an_answer_ends_before_a_stop_token(generator):
    answer = greedy(PROMPT, 8)
    end = answer.index(answer[4])
    assert list(generator.generate(PROMPT, 8, stop=answer[4])) == answer[:end]
    assert list(generator.generate(PROMPT, 8, stop={answer[0], 49})) == []
    assert list(generator.generate(PROMPT, 0)) == []


@pytest.mark.parametrize("options", [{}, {"top_k": 4}, {"top_p": 0.7}, {"top_k": 6, "top_p": 0.6}])
def test_draws_follow_the_distribution(options):
    draws, temperature = 2000, 1.5
    scores = next_logits(PROMPT) / temperature
    order = np.argsort(-scores)[: options.get("top_k")]
    shares = np.exp(scores[order]) / np.exp(scores[order]).sum()
    stays = np.cumsum(shares) - shares < options.get("top_p", 2)
    expected = np.zeros(VOCABULARY)
    expected[order[stays]] = shares[stays] / shares[stays].sum()

    generator = stoker.Generator(engine_for("genai", "cpu"), max_length=8)
    (tokens,) = generator.generate([PROMPT] * draws, 1, temperature=temperature, seed=1, **options)
    found = np.bincount(tokens, minlength=VOCABULARY) / draws
    assert not found[expected == 0].any()
    assert np.all(np.abs(found - expected) <= 4 * np.sqrt(expected / draws) + 1 / draws)


@pytest.mark.parametrize("options", [{"temperature": 2}, {"top_k": 5}])
def test_a_seed_repeats_its_draws(generator, options):
    first, again, other = (list(generator.generate(PROMPT, 12, seed=seed, **options)) for seed in (5, 5, 6))
    assert first == again != other
    for count, token in enumerate(first):
        assert token in np.argsort(-next_logits(PROMPT + first[:count]))[: options.get("top_k")]


def test_an_overflow_of_fp16_is_mended(device):
    if device == "cpu":
        pytest.skip("needs a GPU or the simulator")
    model = decoder("genai", embedding_scale=1e4)
    expected = list(stoker.Generator(build(model, "cpu"), 16).generate(PROMPT, 3))
    assert list(stoker.Generator(build(model, device, precision="fp16"), 16).generate(PROMPT, 3)) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompt": [1] * 40}, "40 tokens leaves no room .* max_length of 40"),
        ({"prompt": []}, "a prompt is empty"),
        ({"prompt": "hello"}, "not a list of token ids"),
        ({"prompt": [1, 50]}, "token 1 of a prompt is 50, but the vocabulary has 50"),
        ({"temperature": -1}, "the temperature is -1"),
        ({"top_p": 0}, "top_p is 0"),
        ({"max_tokens": -1}, "max_tokens is -1"),
        ({"stop": "."}, "`stop` is not a list of token ids"),
    ],
)
def test_bad_arguments_are_refused(generator, arguments, message):
    with pytest.raises(stoker.Error, match=message):
        generator.generate(**{"prompt": PROMPT} | arguments)


def test_a_new_prompt_ends_the_last_answer(generator):
    first = generator.generate(PROMPT)
    generator.generate([1])
    with pytest.raises(stoker.Error, match="another prompt"):
        next(first)


def test_what_is_not_recognised_is_named():
    model = parse("(int64[b, t] input_ids, float[b, t, 4] audio) => (float[b, t, 4] logits) { logits = Relu(audio) }")
    with pytest.raises(stoker.Error, match="does not recognise the input 'audio'"):
        stoker.Generator(build(model, "cpu"))
    with pytest.raises(stoker.Error, match="max_length is 4096, but the model's cache has room for 320"):
        stoker.Generator(engine_for("static", "cpu"), max_length=4096)


def test_the_engine_still_runs_and_a_saved_one_generates(device):
    engine = stoker.load(engine_for("genai", device).serialize(), device)
    assert list(stoker.Generator(engine, 10).generate(PROMPT, 2)) == greedy(PROMPT, 2)
    empty = np.zeros((1, 2, 0, 8), np.float32)
    inputs = {"input_ids": np.int64([PROMPT]), "attention_mask": np.ones((1, 6), np.int64)}
    logits = engine.run(inputs | {"past_key": empty, "past_value": empty})["logits"]
    np.testing.assert_allclose(logits[0, -1], next_logits(PROMPT), atol=1e-4)


def test_an_engine_is_saved_with_its_generators_plan(device):
    engine = build(decoder("genai"), device)
    with pytest.raises(stoker.Error, match="holds no plan for a generator"):
        stoker.Generator(stoker.load(engine.serialize(), device, forbid_compiling=True), 10)
    stoker.Generator(engine, 10)
    for _ in range(2):
        engine = stoker.load(engine.serialize(), device, forbid_compiling=True)
    assert list(stoker.Generator(engine, 20).generate(PROMPT, 3)) == greedy(PROMPT, 3)


def test_a_loop_reuses_the_memory_of_results_that_it_has_dropped():
    engine = build(parse("(float[n] x) => (float[n] y) { y = Neg(x) }"), "cpu")
    x = np.arange(100_000, dtype=np.float32)
    kept = engine.run({"x": x})["y"][10:]
    dropped = engine.run({"x": x + 1})["y"].ctypes.data
    assert engine.run({"x": np.append(x, x[:9])})["y"].ctypes.data == dropped
    np.testing.assert_array_equal(kept, -x[10:])


def test_a_generator_follows_a_refit(device):
    engine = build(decoder("genai", embedding_scale=-1), device)
    generator = stoker.Generator(engine, max_length=20)
    assert list(generator.generate(PROMPT)) != greedy(PROMPT, 14)
    engine.refit(decoder("genai"))
    assert list(generator.generate(PROMPT)) == greedy(PROMPT, 14)


def test_the_guides_example(device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STOKER_DEVICE", device)
    (tmp_path / "smollm2").mkdir()
    onnx.save(decoder("genai"), "smollm2/model.onnx")
    names = {"prompt_ids": PROMPT}
    for language, code in examples("guides/language-models.md"):
        run_example(language, code, names)
    assert names["answers"][1] == greedy([1, 22], 16)
