"""C++ programs written for TensorRT, from tests/cpp. Building and loading always happen in separate processes."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import stoker
import stoker.tensorrt as trt
import tensorrt_models as models
from engine_files import from_another_build
from support import BUILD, ROOT, assert_close, build, parse, random, reference
from tensorrt_programs import Net

# With CUDA's headers where there are any, as a real program has them.
INCLUDES = [f"-I{ROOT}/include", f"-I{ROOT}/compat/include", "-isystem", "/usr/local/cuda/include"]
COMPILE = [os.environ.get("CXX", "c++"), "-Wall", "-Wextra", "-Wpedantic", "-Werror", *INCLUDES]
PROGRAMS = {
    "tensorrt7": ["-std=c++11"],
    "tensorrt8": ["-std=c++17"],
    "features": ["-std=c++14"],
    "plugins.so": ["-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden"],
    "network": ["-std=c++14"],
}
TF32 = 2e-3  # the tolerance of a build with TensorRT's default flags


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder, link = tmp_path_factory.mktemp("cpp"), [f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lstoker", "-ldl"]
    compilers = [
        subprocess.Popen([*COMPILE, *flags, ROOT / f"tests/cpp/{Path(name).stem}.cpp", "-o", folder / name, *link])
        for name, flags in PROGRAMS.items()
    ]
    assert not any([compiler.wait() for compiler in compilers])  # noqa: C419, as all must be waited for
    return folder


@pytest.fixture
def call(programs):
    """Runs a program in an empty folder, and gives what it wrote to standard error."""

    def call(program, word, model=None, status=0):
        if model:
            onnx.save(model, "model.onnx")
        done = subprocess.run([programs / program, word], capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr

    return call


def run_engine(call, program, inputs, outputs, how="enqueue"):
    """`outputs` maps names to the types in which to read them. See Tensor in tests/cpp/harness.h."""
    for position, array in enumerate(inputs.values()):
        Path(f"{position}.shape").write_text(" ".join(map(str, array.shape)))
        array.tofile(f"{position}.data")
    call(program, how)
    return {
        name: np.fromfile(f"{position}.data", dtype).reshape(np.fromfile(f"{position}.shape", int, sep=" "))
        for position, (name, dtype) in enumerate(outputs.items(), len(inputs))
    }


def check_engine(call, program, inputs, expected, tolerance=1e-4, how="enqueue"):
    types = {name: array.dtype for name, array in expected.items()}
    assert_close(run_engine(call, program, inputs, types, how), expected, tolerance)


# ---- The five situations ----

each_generation = pytest.mark.parametrize("program", ["tensorrt7", "tensorrt8"])


@each_generation
@pytest.mark.parametrize(
    ("make", "name", "shape"),
    [
        (models.instance_normalization, "x", (1, 2, 4, 4)),
        (models.efficientnet, "x", (1, 4, 9, 9)),
        (models.tf2onnx_export, "input:0", (3, 5, 5, 3)),
    ],
)
def test_model_builds_with_no_profile_and_loads_with_no_plugins(call, program, make, name, shape):
    model, inputs = make(), {name: random(*shape)}
    call(program, "build", model)
    check_engine(call, program, inputs, reference(model, inputs), TF32 if program == "tensorrt7" else 1e-4)


@each_generation
def test_detector_with_nms_plugin_from_another_release(call, program):
    call(program, "build", models.detector())
    Path("model.engine").write_bytes(from_another_build(Path("model.engine").read_bytes()))
    types = {"count": np.int32} | dict.fromkeys(("nmsed_boxes", "nmsed_scores", "nmsed_classes"), np.float32)
    models.check_detections(run_engine(call, program, models.CANDIDATES, types))


@each_generation
def test_program_with_its_own_file_code_learns_what_it_did_wrong(call, program):
    plan = bytes(build(parse("(float[2] x) => (float[2] y) { y = Relu(x) }"), "cpu").serialize())
    for damaged, words in ((plan.replace(b"\n", b"\r\n"), "text mode"), (plan[:-100], "truncated")):
        Path("model.engine").write_bytes(damaged)
        assert words in call(program, "enqueue", status=1)


# ---- INT64 ----


def test_int64_is_narrowed_by_index_and_kept_by_name(call):
    call("tensorrt8", "build", models.ENCODER)
    expected = reference(models.ENCODER, models.TOKENS)
    for program, integer in (("tensorrt7", np.int32), ("tensorrt8", np.int64)):
        inputs = {name: array.astype(integer) for name, array in models.TOKENS.items()}
        for how in ("enqueue", "executeV2"):
            check_engine(call, program, inputs, expected | {"best": expected["best"].astype(integer)}, how=how)


# ---- The rest ----

DYNAMIC = parse("(float[N,3] x) => (float[N,3] y) { h = Neg(x)  y = Relu(h) }")
CASES = {
    **dict.fromkeys(("mistakes", "fixedProfile", "batchesAndPointersChange", "edits", "timingCache"), DYNAMIC),
    **dict.fromkeys(("calibrator", "calibrationProfile"), DYNAMIC),
    "narrowCalibrator": parse("(int64[2] x) => (float[2] y) { y = Cast<to = 1>(x) }"),
    "failedParse": parse("(float[2] x) => (float[2] y) { h = acme.Frob(x)  y = acme.Twiddle(h) }", domains=["acme"]),
    "outputAllocator": parse("(float[4] x) => (int64[1,K] at) { at = NonZero(x) }"),
    "shapeInput": parse("(float[6] x, int64[2] shape) => (float[A,B] y) { y = Reshape(x, shape) }"),
    "ownResources": parse("(float[N,3] x) => (float[N,3] y) { h = Softmax<axis = 1>(x)  y = Softmax<axis = 0>(h) }"),
    "int64": parse("(int64[2] x) => (int64[2] y) { y = Neg(x) }"),
}


@pytest.mark.parametrize("case", CASES)
def test_feature(call, case):
    call("features", case, CASES[case])


def test_profiles_and_names_pass_between_cpp_and_python(call):
    name = 'bild "ä🔥"\\\n'
    call("features", "profiles", DYNAMIC)
    engine = trt.Runtime(trt.Logger()).deserialize_cuda_engine(Path("model.engine").read_bytes())
    ranges = [engine.get_tensor_profile_shape(name, profile) for profile in range(2)]
    assert ranges == [[(1, 3), (2, 3), (2, 3)], [(3, 3), (8, 3), (8, 3)]]

    builder = trt.Builder(trt.Logger())
    network, config = builder.create_network(), builder.create_builder_config()
    assert trt.OnnxParser(network, builder.logger).parse_from_file("model.onnx")
    network.get_input(0).name, config.builder_optimization_level = name, 0
    for shapes in ranges:
        config.add_optimization_profile(profile := builder.create_optimization_profile())
        profile.set_shape(name, *shapes)
    Path("model.engine").write_bytes(builder.build_serialized_network(network, config))
    call("features", "savedProfiles")


def test_shape_hints_read_as_a_profile(call):
    stoker.build(DYNAMIC, effort=0, shapes={"x": ((1, 3), (4, 3), (8, 3))}).save("model.engine")
    call("features", "savedHints")


@pytest.mark.parametrize("case", ["layers", "control", "implicitBatch", "refit"])
def test_layers(call, case):
    call("network", case)


def test_plugins_are_built_saved_and_run_in_another_process(call, programs):
    Path("plugins.so").symlink_to(programs / "plugins.so")
    call("features", "buildPlugins")
    call("features", "runPlugins")
    assert trt.Runtime(trt.Logger()).deserialize_cuda_engine(Path("model.engine").read_bytes()) is None
    assert "the plugin 'Scaled', version 1" in str(trt.last_error())


def test_trtexec_uses_a_library_of_plugins(programs, shell, device):
    shell.environment["STOKER_DEVICE"] = device
    model = parse("(float[n,3] x) => (float[n,3] y) { y = trt.plugins.Scaled<factor=3.0>(x) }", domains=["trt.plugins"])
    library, x = f"--staticPlugins={programs}/plugins.so", random(2, 3)
    shell.trtexec(
        f"--onnx={shell.save('m.onnx', model)}", library, "--shapes=x:2x3", "--saveEngine=m.plan", "--buildOnly"
    )
    flags = ["--loadEngine=m.plan", "--warmUp=0", "--duration=0", f"--loadInputs=x:{shell.save('x.bin', x.tobytes())}"]
    assert "Scaled" in shell.trtexec(*flags, status=1).stderr
    shell.trtexec(*flags, library, "--dumpRawBindingsToFile")
    assert_close(np.fromfile(shell.folder / "y.output.2.3.fp32.raw", np.float32), 3 * x.ravel())


def test_python_uses_a_library_of_plugins(programs, device):
    registry, net, x = trt.get_plugin_registry(), Net(device), random(2, 3)
    library = registry.load_library(str(programs / "plugins.so"))
    plugin = registry.get_plugin_creator("Scaled", "1").create_plugin("", [trt.PluginField("factor", np.float32([3]))])
    assert_close(net.run(net.plugin_v2([net.input(x)], plugin))[0], 3 * x)
    assert isinstance(registry.get_creator("Positive", "1"), trt.IPluginCreatorV3One)
    registry.deregister_library(library)
    assert registry.get_creator("Scaled", "1") is None
