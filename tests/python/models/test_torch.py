"""torch.compile(backend="stoker") and stoker.build(module), beside eager PyTorch."""

import copy
import gc
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import stoker
from manual import examples, run_example

pytestmark = pytest.mark.models


@pytest.fixture
def torch(device):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    torch.compiler.reset()
    torch.backends.cudnn.allow_tf32 = False
    with torch.device(device), torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("error", "a graph runs in PyTorch")
        yield torch


@pytest.fixture
def builds(monkeypatch):
    """The engines that the back end has built."""
    from stoker.torch import _instance

    engines = []
    monkeypatch.setattr(_instance, "build", lambda *a, **k: engines.append(stoker.build(*a, **k)) or engines[-1])
    return engines


def compile_(torch, model, **arguments):
    return torch.compile(model, backend="stoker", options={"precision": "fp32", "effort": 0}, **arguments)


def network(torch):
    nn = torch.nn
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)
    )
    model[1].running_mean.normal_()
    return model.eval()


def test_changing_shapes_share_an_engine(torch, builds):
    model = network(torch)
    compiled = compile_(torch, model)
    for batch in (2, 3, 5, 3):
        x = torch.randn(batch, 3, 8, 8)
        torch.testing.assert_close(compiled(x), model(x))
    assert len(builds) == 2  # Dynamo's first graph is static


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_modules(torch, builds, dtype):
    model, x = network(torch).to(getattr(torch, dtype)), torch.randn(2, 3, 8, 8, dtype=getattr(torch, dtype))
    torch.testing.assert_close(compile_(torch, model)(x), model(x), atol=0.02, rtol=0.02)
    assert builds


@pytest.mark.parametrize("where", ["around the call", "inside"])
def test_autocast(torch, device, builds, where):
    model, norm = network(torch), torch.nn.LayerNorm(4)

    def layers(x):
        y = norm(model(x))[None, None]
        y = torch.nn.functional.scaled_dot_product_attention(y, y, y)
        with torch.autocast(device, enabled=False):
            exact = y.float() @ model[5].weight
        return y.softmax(-1), exact, model[5](exact)

    function = torch.autocast(device)(layers) if where == "inside" else layers
    x = torch.randn(2, 3, 8, 8)
    with torch.autocast(device, enabled=where != "inside"):
        torch.testing.assert_close(compile_(torch, function)(x), function(x), atol=0.05, rtol=0.02)
    assert len(builds) == 1


@pytest.mark.parametrize("norm_first", [False, True])
def test_pytorchs_own_transformer_layers(torch, builds, norm_first):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 24, 0, "gelu" if norm_first else "relu", 1e-3, True, norm_first)
    for parameter in layer.eval().parameters():
        parameter.normal_(0, 0.3)

    def function(x, padding, causal):
        y = layer(layer(layer(x), causal), src_key_padding_mask=padding)
        return layer.self_attn(y, y, y, padding, average_attn_weights=norm_first), layer.self_attn(y, y, y, None, False)

    given = torch.randn(2, 5, 16), torch.arange(5) >= torch.tensor([[3], [5]]), torch.ones(5, 5).triu(1).bool()
    expected = function(*given)  # the fixture's default device turns off the native operators, and CUDA's rough GELU
    with torch.overrides._pop_mode_temporarily():
        torch.testing.assert_close(compile_(torch, function)(*given), expected, atol=1e-4, rtol=0)
    assert len(builds) == 1


def test_nested_values_numbers_and_views(torch, builds):
    def function(parts, scale, count):
        total = (parts["a"] + parts["b"][0]) * scale
        return {
            "total": total.reshape(total.shape[0] * 2, -1),
            "rest": (total[:count], parts["a"].t(), None, total.shape[0] + 1),
        }

    compiled = compile_(torch, function, dynamic=True)
    for rows, scale, count in ((3, 0.5, 2), (5, 0.5, 2), (5, 2.0, 3)):
        parts = {"a": torch.randn(rows, 4), "b": [torch.randn(rows, 4)]}
        found = compiled(parts, scale, count)
        torch.testing.assert_close(found, function(parts, scale, count))
        assert found["rest"][1].data_ptr() == parts["a"].data_ptr()
    assert builds


def test_results_that_are_views_of_one_another(torch, builds):
    compiled = compile_(torch, lambda x: (y := x * 2, y[:, 1:].t()), dynamic=True)
    for rows in (3, 5):
        whole, part = compiled(torch.randn(rows, 4))
        whole += 1
        torch.testing.assert_close(part, whole[:, 1:].t())
    assert len(builds) == 1


def merge_a_lora(torch, model):
    model[5].weight.data += torch.randn(4, 1) @ torch.randn(1, 8)


def swap_the_data(torch, model):
    model[0].weight.data = torch.randn_like(model[0].weight)


def change_a_buffer(torch, model):
    model[1].running_var.data[3] = 9


CHANGES = [
    lambda torch, model: model.load_state_dict(network(torch).state_dict()),
    merge_a_lora,
    swap_the_data,
    change_a_buffer,
    lambda torch, model: model.load_state_dict(network(torch).state_dict(), assign=True),
]


def test_changed_weights_are_refitted(torch, builds):
    model = network(torch)
    compiled, inputs = compile_(torch, model, dynamic=False), [torch.randn(n, 3, 8, 8) for n in (1, 2)]
    for change in [lambda *_: None, *CHANGES]:
        change(torch, model)
        for x in inputs:  # two graphs read the same weights
            torch.testing.assert_close(compiled(x), copy.deepcopy(model)(x))
    assert len(builds) == 2


def test_a_weight_that_moves_within_its_storage(torch):
    model, bank, x = torch.nn.Linear(4, 4), torch.randn(2, 4, 4), torch.randn(2, 4)
    compiled = compile_(torch, model)
    for weight in (bank[0], bank[1], bank[0].flip(0), bank[0]):
        model.weight.data = weight
        torch.testing.assert_close(compiled(x), copy.deepcopy(model)(x))


def test_a_merged_peft_adapter(torch, builds):
    peft = pytest.importorskip("peft")
    model = peft.get_peft_model(
        network(torch), peft.LoraConfig(r=2, target_modules=["0", "5"], init_lora_weights=False)
    )
    model, x = model.eval(), torch.randn(2, 3, 8, 8)
    compiled = compile_(torch, model)
    for change in (model.merge_adapter, model.unmerge_adapter, model.merge_adapter):
        change()
        torch.testing.assert_close(compiled(x), copy.deepcopy(model)(x))
        model.base_model.model[5].lora_A["default"].weight.normal_()
    assert len(builds) == 2  # merged and not


def map_a_checkpoint(torch, weight, path):
    torch.save(weight, path)
    return torch.load(path, mmap=True)


def map_safetensors(torch, weight, path):
    safetensors = pytest.importorskip("safetensors.torch")
    safetensors.save_file({"weight": weight}, path)
    return safetensors.load_file(path)["weight"]


def map_shared(torch, weight, path):
    weight.numpy().tofile(path)
    return torch.from_file(str(path), shared=True, size=weight.numel(), device="cpu").view(weight.shape)


HOMES = {
    "its own": lambda torch, weight, path: weight,
    "numpy's": lambda torch, weight, path: torch.from_numpy(weight.numpy().copy()),
    "shared": lambda torch, weight, path: weight.share_memory_(),
    "a checkpoint": map_a_checkpoint,
    "safetensors": map_safetensors,
    "a shared file": map_shared,
}


def linear_at(torch, home, path):
    model = torch.nn.Linear(64, 64, bias=False, device="cpu")
    model.weight = torch.nn.Parameter(home(torch, model.weight.detach().clone(), path))
    return model


@pytest.mark.parametrize("home", HOMES)
def test_one_changed_element_is_noticed_in_any_memory(torch, builds, tmp_path, home):
    model, x = linear_at(torch, HOMES[home], tmp_path / "weight"), torch.randn(2, 64, device="cpu")
    compiled = compile_(torch, model)
    compiled(x)
    for row, column in ((63, 63), (0, 1), (0, 1)):
        model.weight.data[row, column] += 1
        torch.testing.assert_close(compiled(x), x @ model.weight.t())
    array = model.weight.numpy()
    for row in (7, 40):
        torch.testing.assert_close(compiled(x), x @ model.weight.t())
        array[row, 3] += 1
    del array
    torch.testing.assert_close(compiled(x), x @ model.weight.t())
    assert len(builds) == 1


def test_a_mapped_checkpoint_that_is_replaced_or_rewritten(torch, tmp_path):
    model, x = linear_at(torch, map_a_checkpoint, tmp_path / "first"), torch.randn(2, 64, device="cpu")
    compiled = compile_(torch, model)
    compiled(x)
    for name in ("second", "third"):  # which may be mapped where the first was
        model.weight.data = map_a_checkpoint(torch, torch.randn_like(model.weight), tmp_path / name)
    torch.testing.assert_close(compiled(x), x @ model.weight.t())
    torch.save(torch.randn_like(model.weight), tmp_path / "third")
    torch.testing.assert_close(compiled(x), x @ model.weight.t())


@pytest.mark.skipif(not Path("/proc/self/pagemap").exists(), reason="needs Linux's page map")
@pytest.mark.parametrize("mmap", [True, False])
def test_an_unchanged_checkpoint_is_not_read_again(torch, tmp_path, monkeypatch, mmap):
    from stoker.torch import _weights

    model = torch.nn.Linear(64, 64, device="cpu")
    torch.save(model.state_dict(), tmp_path / "checkpoint")
    model.load_state_dict(torch.load(tmp_path / "checkpoint", mmap=mmap), assign=True)
    compiled, x = compile_(torch, model), torch.randn(2, 64, device="cpu")
    compiled(x)
    gc.collect()  # of the exporter's aliases
    compiled(x)
    monkeypatch.setattr(_weights, "_checksum", lambda _: pytest.fail("a weight was read"))
    torch.testing.assert_close(compiled(x), model(x))


def test_modules_of_one_architecture_keep_their_own_weights(torch, builds):
    models, x = [network(torch), network(torch)], torch.randn(2, 3, 8, 8)
    for model in models * 2:
        torch.testing.assert_close(compile_(torch, model)(x), model(x))
    assert len(builds) == 2


def test_inputs_and_buffers_changed_in_place(torch, builds):
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x, y):
            x[0].mul_(2)
            self.total += x[0]
            return y + self.total

    eager, compiled = Counter(), compile_(torch, Counter())
    x, y = torch.randn(2, 3), torch.randn(2, 3)
    ours, theirs = x.clone(), x.clone()
    with torch.inference_mode():
        for _ in range(2):
            torch.testing.assert_close(
                (compiled(ours, y), ours, compiled.total), (eager(theirs, y), theirs, eager.total)
            )
    assert builds
    torch.testing.assert_close(compiled(ours, ours[:]), eager(theirs, theirs[:]))


@pytest.mark.parametrize("why", ["gradients", "cannot export", "random", "training"])
def test_what_stoker_cannot_run_is_left_to_pytorch_with_one_warning(torch, why):
    layer = torch.nn.Linear(3, 3)
    function = {
        "gradients": layer,
        "training": torch.nn.BatchNorm1d(3),
        "cannot export": lambda x: torch.linalg.eigvalsh(x @ x.T),
        "random": lambda x: x + torch.randn_like(x),
    }[why]
    compiled = compile_(torch, function)
    with torch.set_grad_enabled(why == "gradients"), warnings.catch_warnings(record=True, action="always") as caught:
        for rows in (3, 3, 4):  # which takes two graphs
            x = torch.randn(rows, 3)
            results = [(torch.manual_seed(1), f(x))[1] for f in (compiled, function)]
            torch.testing.assert_close(*results)
    assert results[0].requires_grad == (why == "gradients")
    assert [why in str(each.message) for each in caught if "Stoker" in str(each.message)] == [True]


def test_a_run_goes_to_the_current_stream(torch, device):
    if device != "cuda":
        pytest.skip("needs a real GPU")
    model, x = network(torch), torch.zeros(2, 3, 8, 8)
    compiled = compile_(torch, model)
    compiled(x)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        torch.testing.assert_close(compiled(x.normal_()), model(x))


OVERFLOWING = """
import torch
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 64)).cuda().requires_grad_(False)
model[0].weight.mul_(100)
compiled = torch.compile(model, backend="stoker", options={"precision": "fp16", "effort": 0})
usual = torch.randn(64, 64, device="cuda")
large = usual * 5000
compiled(usual)
compiled(large)
torch.cuda.synchronize()
"""


def test_an_overflow_fails_the_next_call_and_then_recovers(torch, device):
    if device != "cuda":
        pytest.skip("needs a real GPU")
    names = {}
    exec(OVERFLOWING, names)
    with pytest.warns(RuntimeWarning, match="too large for FP16"):
        with pytest.raises(stoker.Error, match="an earlier call .* too large for FP16 in node"):
            names["compiled"](names["usual"])
        for x in (names["large"], names["large"] * 1000):
            expected = names["model"](x)
            torch.testing.assert_close(names["compiled"](x), expected, rtol=0, atol=0.01 * float(expected.max()))


def test_an_overflow_in_the_last_call_is_reported_at_exit(torch, device):
    if device != "cuda":
        pytest.skip("needs a real GPU")
    done = subprocess.run([sys.executable, "-c", OVERFLOWING], capture_output=True, text=True, check=True)
    assert "too large for FP16 in node" in done.stderr


def test_an_unknown_option_is_refused(torch):
    with pytest.raises(Exception, match="no option 'precison'"):
        torch.compile(lambda x: x + 1, backend="stoker", options={"precison": "fp16"})(torch.ones(1))


def test_engines_from_modules_and_programs(torch, device):
    model, x = network(torch), torch.randn(2, 3, 8, 8)
    shapes = ({0: torch.export.Dim("batch", max=1024)},)
    exported = torch.export.export(model, (x,), dynamic_shapes=shapes)
    options = {"device": device, "precision": "fp32", "effort": 0}
    engines = [
        stoker.build(model, example_inputs=(x,), dynamic_shapes=shapes, **options),
        stoker.build(exported, **options),
        stoker.build(torch.onnx.export(exported, verbose=False), **options),
    ]
    x = torch.randn(5, 3, 8, 8)
    for engine in engines:
        [result] = stoker.load(engine.serialize(), device).run({"input": x}).values()
        torch.testing.assert_close(torch.from_dlpack(result), model(x))
    with pytest.raises(stoker.Error, match="example_inputs"):
        stoker.build(model)


def test_a_lazily_negated_tensor_keeps_its_sign(torch, device):
    x = torch.tensor([1 + 2j, 3 + 4j]).conj().imag
    engine = stoker.build(torch.nn.ReLU().eval(), device, example_inputs=torch.ones(2))
    assert torch.from_dlpack(*engine.run({"input": x}).values()).tolist() == [0, 0]
    with pytest.raises(stoker.Error, match="negated"):
        engine.context().run({"input": x}, {engine.outputs[0].name: x})


def test_the_guide(torch, device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STOKER_DEVICE", device)
    names = {}
    for language, code in examples("guides/pytorch.md"):
        run_example(language, code, names)
    torch.testing.assert_close(names["y"], names["model"](names["x"]), atol=0.01, rtol=0.01)
    assert next(iter(names["outputs"].values())).shape == (5, 8, 30, 30)


def test_a_diffusers_pipeline(torch, device, builds):
    diffusers = pytest.importorskip("diffusers")
    unet = diffusers.UNet2DConditionModel(
        8, block_out_channels=(32,), layers_per_block=1, cross_attention_dim=16,
        down_block_types=("CrossAttnDownBlock2D",), up_block_types=("UpBlock2D",), mid_block_type=None,
    )  # fmt: skip
    vae, scheduler = (
        diffusers.AutoencoderKL(block_out_channels=(32,)),
        diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
    )
    pipeline = diffusers.StableDiffusionPipeline(
        vae.eval(), None, None, unet.eval(), scheduler, None, None, None, False
    )
    prompt, latents = torch.randn(1, 7, 16), torch.randn(1, 4, 8, 8)
    given = {"prompt_embeds": prompt, "negative_prompt_embeds": -prompt, "latents": latents, "output_type": "pt"}
    expected = pipeline(**given, num_inference_steps=3).images
    pipeline.unet, pipeline.vae.decoder = compile_(torch, unet), compile_(torch, vae.decoder)
    torch.testing.assert_close(pipeline(**given, num_inference_steps=3).images, expected, atol=1e-3, rtol=0)
    assert len(builds) == 2
