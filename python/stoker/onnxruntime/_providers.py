"""From execution providers and their options to a device and the options of a build."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._errors import InvalidArgument, Unsupported
from ._gpu import gpu_count

TENSORRT, CUDA, CPU = "TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"

# They steer ONNX Runtime's own memory, caches, logs and choice of kernels, or permit what Stoker does not do.
_HARMLESS = frozenset(
    """arena_extend_strategy cudnn_conv1d_pad_to_nc1d cudnn_conv_algo_search cudnn_conv_use_max_workspace
    do_copy_in_default_stream enable_cuda_graph enable_skip_layer_norm_strict_mode fuse_conv_bias gpu_external_alloc
    gpu_external_empty_cache gpu_external_free gpu_mem_limit has_user_compute_stream prefer_nhwc sdpa_kernel
    tunable_op_enable tunable_op_max_tuning_duration_ms tunable_op_tuning_enable use_ep_level_unified_stream
    trt_auxiliary_streams trt_build_heuristics_enable trt_context_memory_sharing_enable trt_cuda_graph_enable
    trt_detailed_build_log trt_dla_core trt_dump_subgraphs trt_engine_cache_enable trt_engine_cache_path
    trt_engine_cache_prefix trt_engine_hw_compatible trt_force_sequential_engine_build trt_force_timing_cache
    trt_layer_norm_fp32_fallback trt_max_partition_iterations trt_min_subgraph_size trt_preview_features
    trt_sparsity_enable trt_tactic_sources trt_timing_cache_enable trt_timing_cache_path""".split()
)


def get_all_providers() -> list[str]:
    return [TENSORRT, CUDA, CPU]


def get_available_providers() -> list[str]:
    return get_all_providers() if gpu_count() else [CPU]


def get_device() -> str:
    return "GPU" if gpu_count() else "CPU"


@dataclass
class Provider:
    name: str
    options: dict[str, str]
    gpu: int = -1
    stream: int = 0
    build_options: dict[str, Any] = field(default_factory=dict)


def list_providers(providers: Sequence[Any] | None, options: Sequence[Mapping[str, Any]] | None) -> list[Provider]:
    """Each is a name or (name, options), unless `options` has an entry for each."""
    if isinstance(providers, str):
        raise ValueError("`providers` must be a list of names or of (name, options)")
    entries = list(providers or [CPU])
    if options and providers:
        if len(options) != len(entries):
            raise ValueError("`providers` and `provider_options` must be as long as each other")
        entries = list(zip(entries, options, strict=True))
    pairs = [(entry, None) if isinstance(entry, str) else entry for entry in entries]
    return [Provider(name, {str(key): str(value) for key, value in (given or {}).items()}) for name, given in pairs]


class _Unread(dict[str, str]):
    """Options from which each is taken as it is read."""

    def number(self, key: str, default: int) -> int:
        text = self.pop(key, str(default))
        try:
            return int({"true": "1", "false": "0"}.get(text.lower(), text))
        except ValueError:
            raise InvalidArgument(f"the provider option {key} cannot be {text!r}") from None

    def shapes(self, key: str) -> dict[str, list[list[int]]]:
        """From "x:1x3x8x8,y:1". A name comes once for each profile."""
        text = self.pop(key, "")
        found: dict[str, list[list[int]]] = {}
        for entry in filter(None, text.split(",")):
            name, _, sizes = entry.strip().rpartition(":")
            if not name or not all(size.isdecimal() for size in sizes.split("x")):
                raise InvalidArgument(
                    f"the provider option {key} cannot be {text!r}\nhint: Write it as 'x:1x3x8x8,y:1'."
                )
            found.setdefault(name, []).append([int(size) for size in sizes.split("x")])
        return found


def _shape_hints(unread: _Unread) -> dict[str, Iterable[Sequence[int]]]:
    least, usual, most = (unread.shapes(f"trt_profile_{point}_shapes") for point in ("min", "opt", "max"))
    if not least.keys() == usual.keys() == most.keys():
        raise InvalidArgument("the profile's min, opt and max shapes must name the same inputs")
    return {
        name: (
            [min(s) for s in zip(*least[name], strict=False)],
            usual[name][0],
            [max(s) for s in zip(*most[name], strict=False)],
        )
        for name in usual
    }


def _tensorrt_options(unread: _Unread) -> dict[str, Any]:
    allowed = [name for name in ("int8", "fp16", "bf16") if unread.number(f"trt_{name}_enable", 0)]
    workspace, level = unread.number("trt_max_workspace_size", 0), unread.number("trt_builder_optimization_level", 3)
    options = {
        "precision": allowed[0] if allowed else None,
        "shapes": _shape_hints(unread),
        "workspace_limit": workspace or None,
        "effort": 0 if level == 0 else None,
        "plugins": list(filter(None, unread.pop("trt_extra_plugin_lib_paths", "").split(";"))),
    }
    table, is_native = (
        unread.pop("trt_int8_calibration_table_name", ""),
        unread.number("trt_int8_use_native_calibration_table", 0),
    )
    if table and "int8" in allowed:
        if not is_native:
            raise Unsupported(
                "Stoker reads TensorRT's calibration caches, but not ONNX Runtime's own tables\n"
                "hint: Name the calibration.cache beside it, and set trt_int8_use_native_calibration_table."
            )
        options["calibration_cache"] = os.path.join(unread.get("trt_engine_cache_path", ""), table)
    return options


def read_gpu_options(provider: Provider) -> None:
    """Fills in the rest of a GPU's provider. An option that is not off must be read here, or be harmless."""
    unread = _Unread(provider.options)
    provider.gpu, provider.stream = unread.number("device_id", 0), unread.number("user_compute_stream", 0)
    provider.options.setdefault("device_id", "0")
    if provider.name == TENSORRT:
        provider.build_options = _tensorrt_options(unread)
    elif not unread.number("use_tf32", 1):
        provider.build_options = {"precision": "fp32"}
    for key, value in unread.items():
        if key not in _HARMLESS and value.lower() not in ("", "0", "false"):
            raise Unsupported(f"Stoker cannot honour the option {key} of {provider.name}\nhint: Leave it out.")
