"""A model, and the engine that runs it."""

import functools
import json
import logging
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from .._context import Context
from .._engine import Engine, build
from .._errors import Error, ErrorCode, log
from ._binding import IOBinding
from ._errors import EPFail, Fail, InvalidArgument, Unsupported, translated
from ._external_data import open_model
from ._metadata import NodeArg, describe_ports, type_string
from ._model_file import ModelFile, ModelMetadata
from ._options import OrtMemoryInfo, RunOptions, SessionOptions, defaults, log_from
from ._providers import CPU, CUDA, TENSORRT, Provider, list_providers, read_gpu_options
from ._value import OrtValue

_DEFAULT_STREAM = 1  # as the exchange protocols spell it
_FAILURES_OF_A_DEVICE = (ErrorCode.DEVICE_ERROR, ErrorCode.CANNOT_COMPILE, ErrorCode.OUT_OF_MEMORY)


@functools.cache
def _workers(process: int) -> ThreadPoolExecutor:
    """For run_async. The child of a fork needs its own."""
    return ThreadPoolExecutor(thread_name_prefix="stoker.onnxruntime")


def _on_host(result: Any) -> Any:
    return result if type(result) is np.ndarray else OrtValue._wrap(result)._to_numpy()


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"cannot load a model from a {type(path_or_bytes).__name__}: pass a path or bytes")
        source = os.fspath(path_or_bytes)
        self._model_path = source if isinstance(source, str) else None
        self._model_bytes = source if isinstance(source, bytes) else None
        self._sess_options = sess_options or SessionOptions()
        self._enable_fallback = self._sess_options._entries.get("session.disable_cpu_ep_fallback") != "1"
        self._stoker_model = open_model(source, self._sess_options)
        self._model_file = ModelFile(source)
        self._profiling_start_time_ns = time.time_ns()
        self._trace: list[dict[str, Any]] | None = [] if self._sess_options.enable_profiling else None
        if defaults.is_seeded:
            self._refuse_random_nodes()
        if self._sess_options._entries.get("ep.context_enable") == "1":
            raise Unsupported("Stoker writes no EPContext models\nhint: Leave ep.context_enable out: plans are cached.")
        self._create_engine(list_providers(providers or self._sess_options._providers, provider_options))
        if self._sess_options.optimized_model_filepath:
            self._stoker_model.save(self._sess_options.optimized_model_filepath)

    # ---- Building ----

    def _refuse_random_nodes(self) -> None:
        for node in self._stoker_model.nodes:
            if node.op_type.startswith(("Random", "Bernoulli", "Multinomial")):
                raise Unsupported(
                    f"set_seed cannot reach node {node.name!r} ({node.op_type})\n"
                    "hint: Give the node a `seed` attribute, and leave set_seed out."
                )

    def _build(self, provider: Provider) -> Engine:
        options = self._sess_options
        fixed = {
            port.name: [options._sizes.get(str(size), size) for size in port.shape or ()]
            for port in self._stoker_model.inputs
        }
        chosen = {
            "shapes": {
                name: shape
                for name, shape in fixed.items()
                if options._sizes and shape and all(isinstance(s, int) for s in shape)
            },
            **{key: value for key, value in provider.build_options.items() if value or value == 0},
        }
        if options.use_deterministic_compute:  # timings could choose other kernels in another process
            chosen["effort"] = 0
        chosen["plugins"] = [*options._plugins, *provider.build_options.get("plugins", ())]
        engine = build(
            self._stoker_model,
            device="cpu" if provider.name == CPU else f"cuda:{provider.gpu}",
            threads=options.intra_op_num_threads or defaults.intra_op_num_threads or None,
            cache_plans=True,
            log=log_from(options.log_severity_level),
            **chosen,
        )
        if options._initializers:
            engine.refit({name: value.numpy() for name, value in options._initializers.items()})
        return engine

    def _create_engine(self, providers: Sequence[Provider]) -> None:
        """On the first of the providers that works."""
        obstacles: list[str] = []
        for provider in providers:
            if provider.name not in (TENSORRT, CUDA, CPU):
                obstacles.append(f"Stoker has no {provider.name}")
                continue
            if provider.name == CPU and obstacles and not self._enable_fallback:
                continue
            if provider.name != CPU:
                read_gpu_options(provider)
            try:
                engine = self._build(provider)
            except Error as error:
                if provider.name == CPU or error.code not in _FAILURES_OF_A_DEVICE:
                    raise translated(error) from None
                obstacles.append(f"{provider.name} cannot be used: {error.message}")
                continue
            if obstacles:
                log(logging.WARNING, f"falling back to {provider.name}. {'. '.join(obstacles)}")
            return self._use_engine(engine, provider)
        raise EPFail(f"{'. '.join(obstacles)}\nhint: Run `stoker doctor`, or allow the CPU by listing {CPU}.")

    def _use_engine(self, engine: Engine, provider: Provider) -> None:
        described = describe_ports(
            self._stoker_model, engine, self._model_file.dimension_names(), self._sess_options._sizes
        )
        self._inputs_meta, self._outputs_meta = described[: len(engine.inputs)], described[len(engine.inputs) :]
        self._input_ports = {port.name: port for port in engine.inputs + engine.overridable}
        self._required_inputs = {port.name for port in engine.inputs if not port.optional}
        self._output_names = [port.name for port in engine.outputs]
        self._stoker_engine, self._provider = engine, provider
        self._providers, self._provider_options = [provider.name], {provider.name: dict(provider.options)}
        self._idle_contexts: list[Context] = []

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        self._create_engine(list_providers(providers, provider_options))

    def disable_fallback(self) -> None:
        self._enable_fallback = False

    def enable_fallback(self) -> None:
        self._enable_fallback = True

    # ---- Questions ----

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [
            NodeArg(port.name, type_string(port.dtype), list(port.shape or ()))
            for port in self._stoker_engine.overridable
        ]

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_file.metadata(self._stoker_engine.metadata)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        """The one that runs the whole model."""
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo._for_device(self._provider.gpu) for _ in self._inputs_meta]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo._for_device(self._provider.gpu) for _ in self._outputs_meta]

    def get_tuning_results(self) -> list[dict[str, Any]]:
        """Stoker keeps its own in the cache."""
        return []

    def set_tuning_results(self, results: Sequence[Mapping[str, Any]], *, error_on_invalid: bool = False) -> None:
        if results and error_on_invalid:
            raise Fail("these tuning results are of ONNX Runtime's kernels, which Stoker does not use")

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """They set the priority of work on an NPU."""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns

    def end_profiling(self) -> str:
        """Writes a trace with an event for each run, and returns its path."""
        events, self._trace = self._trace, None
        if events is None:
            return ""
        path = f"{self._sess_options.profile_file_prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json"
        with open(path, "w", encoding="utf-8") as file:
            json.dump(events, file)
        return path

    # ---- Running ----

    def _take_context(self) -> Context:
        try:
            return self._idle_contexts.pop()
        except IndexError:
            return self._stoker_engine.context()

    def _finish(self, queued: Context) -> None:
        try:
            queued.wait()
        except Error as error:
            raise translated(error) from None
        self._idle_contexts.append(queued)

    def _as_argument(self, name: str, value: Any) -> Any:
        if isinstance(value, OrtValue):
            return value._as_argument(self._provider.stream or _DEFAULT_STREAM)
        port = self._input_ports.get(name)
        if isinstance(value, list) and port and not port.sequence:  # NumPy's cast, which cuts fractions off
            return np.array(value, port.dtype)
        return value

    def _execute(
        self,
        feed: Mapping[str, Any],
        outputs: Mapping[str, OrtValue] | None,
        options: RunOptions | None,
        queue_on: Context | None = None,
    ) -> dict[str, Any]:
        if not self._required_inputs <= feed.keys():
            missing = [name for name in self._input_ports if name in self._required_inputs - feed.keys()]
            raise ValueError(f"Required inputs ({missing}) are missing from input feed ({list(feed)}).")
        inputs = {
            name: value if type(value) is np.ndarray else self._as_argument(name, value) for name, value in feed.items()
        }
        places = outputs and {name: self._as_argument(name, value) for name, value in outputs.items()}
        idle, context, start = self._idle_contexts, queue_on or self._take_context(), time.time_ns()
        try:
            if options:
                options._running.add(context)
                if options.terminate:
                    raise Fail("the run was cancelled, since `terminate` is set")
            return context.run(inputs, places, self._provider.stream if queue_on else None)
        except Error as error:
            raise translated(error) from None
        finally:
            if options:
                options._running.discard(context)
            if not queue_on:
                idle.append(context)
            if self._trace is not None:
                self._trace.append(self._trace_event(start))

    def _trace_event(self, start: int) -> dict[str, Any]:
        times = {"ts": (start - self._profiling_start_time_ns) // 1000, "dur": (time.time_ns() - start) // 1000}
        return {
            "cat": "Session",
            "name": "model_run",
            "ph": "X",
            "pid": os.getpid(),
            "tid": threading.get_native_id(),
            "args": {},
            **times,
        }

    def _fetch(self, names: Sequence[str] | None, feed: Mapping[str, Any], options: RunOptions | None) -> list[Any]:
        for name in names or ():
            if name not in self._output_names:
                raise InvalidArgument(f"the model has no output {name!r}; it has {self._output_names}")
        results = self._execute(feed, None, options)
        return [results[name] for name in names or self._output_names]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        return [_on_host(result) for result in self._fetch(output_names, input_feed, run_options)]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """The results are on the host."""
        return [
            OrtValue._wrap(_on_host(result)) for result in self._fetch(output_names, input_dict_ort_values, run_options)
        ]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(results, user_data, error)` on another thread. The error is "" after a success."""

        def run_and_report(feed: Mapping[str, Any]) -> None:
            try:
                results, failure = InferenceSession.run(self, output_names, feed, run_options), ""
            except Exception as error:
                results, failure = [], str(error)
            try:
                callback(results, user_data, failure)
            except Exception:
                logging.getLogger(__name__).exception("the callback of run_async failed")

        _workers(os.getpid()).submit(run_and_report, dict(input_feed))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._run(run_options)
