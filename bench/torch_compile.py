"""Times torch.compile(backend="stoker") on the GPU, beside the same model as an engine.

    python bench/torch_compile.py resnet50:1 bert_base:64 diffusion

A time is milliseconds for a call, as in gpu.py, from an FP32 module with FP16 allowed. `diffusion` is a diffusers
pipeline in FP16 with seeded weights: Stable Diffusion 1.5's U-Net less one level, and its VAE, at 512 x 512. It gives a
row for each of the two, and one for a whole picture of 20 steps. `eager` is PyTorch on the same module.
"""

import argparse
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

import networks
import stoker
import zoo
from gpu import time_runs

Timing = Callable[[], None]


def error_between(found: torch.Tensor, expected: torch.Tensor) -> float:
    return float((found.float() - expected.float()).abs().max() / expected.float().abs().max())


def first_tensor(result: Any) -> torch.Tensor:
    return result if torch.is_tensor(result) else result[0]


def prepare(
    name: str, model: torch.nn.Module, compiled: Any, inputs: Sequence[torch.Tensor], options: dict[str, Any]
) -> Timing:
    error = error_between(first_tensor(compiled(*inputs)), first_tensor(model(*inputs)))
    engine = stoker.build(model, "cuda", example_inputs=tuple(inputs), **options)
    context, feed = engine.context(), {port.name: x for port, x in zip(engine.inputs, inputs, strict=True)}
    outputs = {key: torch.from_dlpack(x) for key, x in context.run(feed).items()}

    def measure() -> None:
        alone = time_runs(functools.partial(context.run, feed, outputs, torch.cuda.current_stream()))[0]
        through_pytorch, host = time_runs(functools.partial(compiled, *inputs))
        print(
            f"{name:<16} engine {alone:.3f}  compiled {through_pytorch:.3f}  host_us {host:.0f}  error {error:.1e}",
            flush=True,
        )

    return measure


def prepare_network(case: zoo.Case, options: dict[str, Any]) -> Timing:
    model = networks.build(case.model).cuda()
    inputs = [x.cuda() for x in networks.inputs(case.model, case.batch).values()]
    compiled = torch.compile(model, backend="stoker", dynamic=False, options=options)
    return prepare(f"{case.model}:{case.batch}", model, compiled, inputs, options)


def make_pipeline() -> Any:
    from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel

    torch.manual_seed(0)
    with torch.device("cuda"):
        unet = UNet2DConditionModel(
            64, block_out_channels=(320, 640, 1280), layers_per_block=1, cross_attention_dim=768,
            down_block_types=("CrossAttnDownBlock2D",) * 3, up_block_types=("CrossAttnUpBlock2D",) * 3,
        )  # fmt: skip
        vae = AutoencoderKL(3, 3, ("DownEncoderBlock2D",) * 4, ("UpDecoderBlock2D",) * 4, (128, 256, 512, 512), 2)
    scheduler = DDIMScheduler(steps_offset=1, clip_sample=False)
    pipeline = StableDiffusionPipeline(
        vae.half().eval(), None, None, unet.half().eval(), scheduler, None, None, None, False
    )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def prepare_diffusion(options: dict[str, Any]) -> Iterator[Timing]:
    pipeline = make_pipeline()
    prompt, latents = (torch.randn(shape, device="cuda").half() for shape in ((1, 77, 768), (1, 4, 64, 64)))

    def draw() -> tuple[torch.Tensor, float]:
        start = time.perf_counter()
        picture = pipeline(
            prompt_embeds=prompt,
            negative_prompt_embeds=-prompt,
            latents=latents,
            num_inference_steps=20,
            output_type="pt",
        ).images
        torch.cuda.synchronize()
        return picture, (time.perf_counter() - start) * 1e3

    eager = pipeline.unet, pipeline.vae.decoder
    compiled = [torch.compile(part, backend="stoker", dynamic=False, options=options) for part in eager]
    expected = draw()[0]
    pipeline.unet, pipeline.vae.decoder = compiled
    error = error_between(draw()[0], expected)

    def measure() -> None:
        times = []
        for pipeline.unet, pipeline.vae.decoder in (eager, compiled):
            times.append(min(draw()[1] for _ in range(2)))
        print(f"{'picture':<16} eager {times[0]:.1f}  compiled {times[1]:.1f}  error {error:.1e}", flush=True)

    step = torch.cat([latents] * 2), torch.tensor(500, device="cuda"), torch.cat([prompt] * 2)
    yield measure
    yield prepare("vae_decoder", eager[1], compiled[1], [latents], options)
    yield prepare("unet", Sample(eager[0]), functools.partial(compiled[0], return_dict=False), step, options)


class Sample(torch.nn.Module):
    """The U-Net, with a plain tensor for its result."""

    def __init__(self, unet: torch.nn.Module) -> None:
        super().__init__()
        self.unet = unet

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.unet(*inputs, return_dict=False)[0]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["resnet50", "bert_base", "diffusion"], metavar="MODEL[:BATCH]")
    parser.add_argument("--effort", type=int, choices=range(4))
    given = parser.parse_args()
    options = {"precision": "fp16", "effort": given.effort}
    for word in given.cases:
        if word == "diffusion":
            for measure in prepare_diffusion(options):
                measure()
        else:
            for case in zoo.parse_cases([word], (1, 64)):
                prepare_network(case, options)()


if __name__ == "__main__":
    main()
