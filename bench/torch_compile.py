"""Times torch.compile(backend="stoker") on the GPU, beside the same model as an engine, Inductor and eager PyTorch.

    python bench/torch_compile.py resnet50:1 bert_base:64 diffusion --runners engine,stoker

A time is milliseconds for a call, as in gpu.py. Stoker is given a network in FP32 with FP16 allowed, and PyTorch the
same in FP16 and channels-last. Inductor runs with mode="reduce-overhead". `diffusion` is a diffusers pipeline in FP16
with seeded weights: Stable Diffusion 1.5's U-Net with three levels of one layer, and its VAE, at 512 x 512. It gives a
row for each of the two, and one for a whole picture of 20 Euler steps. The error is against eager PyTorch.
"""

import argparse
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

import networks
import stoker
import zoo
from gpu import time_runs

RUNNERS = ("engine", "stoker", "inductor", "eager")
Options = dict[str, Any]


class Row(NamedTuple):
    name: str
    error: float
    measure: Callable[[], tuple[float, float]]  # milliseconds in all, and microseconds on the host


def error_between(found: torch.Tensor, expected: torch.Tensor) -> float:
    return float((found.float() - expected.float()).norm() / expected.float().norm())


def as_engine(model: torch.nn.Module, examples: Sequence[torch.Tensor], options: Options) -> Callable[..., Any]:
    """At its quickest: queued, and into the same output each time."""
    engine = stoker.build(model, "cuda", example_inputs=tuple(examples), **options)
    context, names = engine.context(), [port.name for port in engine.inputs]
    [(name, result)] = context.run(dict(zip(names, examples, strict=True))).items()
    outputs, stream = {name: torch.from_dlpack(result)}, torch.cuda.current_stream().cuda_stream
    return lambda *inputs: context.run(dict(zip(names, inputs, strict=True)), outputs, stream)[name]


def compile_for(runner: str, model: torch.nn.Module, options: Options) -> Any:
    if runner == "stoker":
        return torch.compile(model, backend="stoker", dynamic=False, options=options)
    return torch.compile(model, dynamic=False, mode="reduce-overhead") if runner == "inductor" else model


def prepare_network(case: zoo.Case, runner: str, options: Options) -> list[Row]:
    model = networks.build(case.model).cuda()
    inputs = [x.cuda() for x in networks.inputs(case.model, case.batch).values()]
    expected = model(*inputs)
    if runner in ("inductor", "eager"):
        model = model.to(torch.float16, memory_format=torch.channels_last)
        inputs = [x.to(torch.float16, memory_format=torch.channels_last) if x.dim() == 4 else x for x in inputs]
    run = as_engine(model, inputs, options) if runner == "engine" else compile_for(runner, model, options)
    error = error_between(run(*inputs), expected)
    return [Row(f"{case.model}:{case.batch}", error, lambda: time_runs(functools.partial(run, *inputs)))]


def make_pipeline() -> Any:
    from diffusers import AutoencoderKL, EulerDiscreteScheduler, StableDiffusionPipeline, UNet2DConditionModel

    torch.manual_seed(0)
    with torch.device("cuda"):
        unet = UNet2DConditionModel(
            64, block_out_channels=(320, 640, 1280), layers_per_block=1, cross_attention_dim=768,
            down_block_types=("CrossAttnDownBlock2D",) * 3, up_block_types=("CrossAttnUpBlock2D",) * 3,
        )  # fmt: skip
        vae = AutoencoderKL(3, 3, ("DownEncoderBlock2D",) * 4, ("UpDecoderBlock2D",) * 4, (128, 256, 512, 512), 2)
    scheduler = EulerDiscreteScheduler(beta_start=0.00085, beta_end=0.012, steps_offset=1)
    pipeline = StableDiffusionPipeline(
        vae.half().eval(), None, None, unet.half().eval(), scheduler, None, None, None, False
    )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


class Denoiser(torch.nn.Module):
    """The U-Net, with plain tensors for its inputs and its result."""

    def __init__(self, unet: torch.nn.Module) -> None:
        super().__init__()
        self.unet = unet

    def forward(self, sample: torch.Tensor, step: torch.Tensor, prompt: torch.Tensor) -> torch.Tensor:
        return self.unet(sample, step, prompt, return_dict=False)[0]


def record_call(module: torch.nn.Module, calls: list[tuple[Any, Any]]) -> Any:
    return module.register_forward_pre_hook(lambda _, *call: calls.append(call), with_kwargs=True)


def prepare_diffusion(runner: str, options: Options) -> list[Row]:
    pipeline = make_pipeline()
    prompt, latents = (torch.randn(shape, device="cuda").half() for shape in ((1, 77, 768), (1, 4, 64, 64)))
    given = {"prompt_embeds": prompt, "negative_prompt_embeds": -prompt, "latents": latents, "output_type": "pt"}

    def draw(steps: int) -> torch.Tensor:
        return pipeline(**given, num_inference_steps=steps).images

    def time_picture() -> tuple[float, float]:
        times = []
        for _ in range(3):
            start = time.perf_counter()
            draw(20)
            queued = time.perf_counter()
            torch.cuda.synchronize()
            times.append(((time.perf_counter() - start) * 1e3, (queued - start) * 1e6))
        return min(times)

    calls: list[tuple[Any, Any]] = []
    with record_call(pipeline.unet, calls), record_call(pipeline.vae.decoder, calls):
        expected = draw(2)
    (step, keywords), (decoded, _) = calls[0], calls[-1]
    if runner == "engine":
        denoise = as_engine(Denoiser(pipeline.unet).eval(), (*step, keywords["encoder_hidden_states"]), options)
        pipeline.unet.forward = lambda *step, encoder_hidden_states, **_: (denoise(*step, encoder_hidden_states),)
        pipeline.vae.decoder.forward = as_engine(pipeline.vae.decoder, decoded, options)
    else:
        pipeline.unet = compile_for(runner, pipeline.unet, options)
        pipeline.vae.decoder = compile_for(runner, pipeline.vae.decoder, options)
    error = error_between(draw(2), expected)
    few = {"runs": 5, "samples": 5}
    return [
        Row("unet", error, lambda: time_runs(functools.partial(pipeline.unet, *step, **keywords), **few)),
        Row("vae_decoder", error, lambda: time_runs(functools.partial(pipeline.vae.decoder, *decoded), **few)),
        Row("picture", error, time_picture),
    ]


def prepare(word: str, runner: str, options: Options) -> list[Row]:
    if word == "diffusion":
        return prepare_diffusion(runner, options)
    return [row for case in zoo.parse_cases([word], (1, 64)) for row in prepare_network(case, runner, options)]


def report(row: Row, runner: str) -> None:
    milliseconds, host = row.measure()
    print(f"{row.name:<14}{runner:<10}{milliseconds:9.3f} ms  host {host:7.0f} us  error {row.error:.1e}", flush=True)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["resnet50", "bert_base", "diffusion"], metavar="MODEL[:BATCH]")
    parser.add_argument("--runners", default=",".join(RUNNERS))
    parser.add_argument("--effort", type=int, choices=range(4))
    given = parser.parse_args()
    for word in given.cases:
        for runner in given.runners.split(","):
            torch.compiler.reset()
            for row in prepare(word, runner, {"precision": "fp16", "effort": given.effort}):
                report(row, runner)


if __name__ == "__main__":
    main()
