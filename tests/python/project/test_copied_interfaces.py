"""Stoker declares the parts of three binary interfaces that it uses. These hold them against the real headers.

The GPU simulator includes Stoker's driver.h, so it would share a mistake there.
"""

import os
import re
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

from support import ROOT

# Two functions are called alike if each pair of parameters has one size. CUDA's device addresses are integers, and
# Stoker's are pointers, so what a pointer leads to is compared only where both are numbers.
PRELUDE = """
#include <cstddef>
#include <cstdint>
#include <type_traits>
template <class A, class B> constexpr bool passed_alike() {
  using X = std::remove_pointer_t<A>;
  using Y = std::remove_pointer_t<B>;
  if constexpr (std::is_void_v<A>) return std::is_void_v<B>;
  else if constexpr (std::is_scalar_v<X> && std::is_scalar_v<Y>)
    return sizeof(A) == sizeof(B) && sizeof(X) == sizeof(Y) && std::is_floating_point_v<X> == std::is_floating_point_v<Y>;
  else return sizeof(A) == sizeof(B);
}
template <class R, class... A, class S, class... B> constexpr bool called_alike(R (*)(A...), S (*)(B...)) {
  if constexpr (sizeof...(A) != sizeof...(B)) return false;
  else return passed_alike<R, S>() && (passed_alike<A, B>() && ...);
}
#define _Alignas alignas
#define _Noreturn
"""


def real_header(name, *places):
    """Each place is a folder, or a Python package and a folder in it."""
    for package, folder in places:
        spec = package and find_spec(package)
        for root in spec.submodule_search_locations if spec else [] if package else [""]:
            if (path := Path(root, folder, name)).is_file():
                return path
    pytest.skip(f"{name} is not installed")


def assert_compiles(includes, claims, *folders):
    source = "\n".join([PRELUDE, includes, *(f"static_assert({claim});" for claim in claims)])
    command = ["c++", "-std=c++17", "-fsyntax-only", "-w", *(f"-I{folder}" for folder in folders), "-xc++", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    lines = source.splitlines()
    failed = [lines[int(number) - 1] for number in re.findall(r"<stdin>:(\d+):\d+: error", done.stderr)]
    assert done.returncode == 0, "\n".join([*failed, done.stderr])


def pairs(text):
    return [pair.split("=") for pair in text.split()]


def same_constants(header, prefix, text, namespace=""):
    """Every enumerator of the header must be listed."""
    enumerators = re.findall(rf"\b{prefix}\w+", "".join(re.findall(r"enum[^{;]*\{[^}]*\}", header.read_text())))
    assert not set(enumerators) - {ours for ours, _ in pairs(text)}, "list it here with its real name"
    return [f"(long){namespace}{ours} == (long)({theirs})" for ours, theirs in pairs(text)]


def same_struct(ours, theirs, fields):
    places = [f"offsetof({ours}, {mine}) == offsetof({theirs}, {real})" for mine, real in pairs(fields)]
    return [f"sizeof({ours}) == sizeof({theirs})", *places]


def test_the_cuda_driver():
    real = real_header("cuda.h", ("nvidia", "cu13/include"), (None, "/usr/local/cuda/include"))
    ours = ROOT / "src/cuda/runtime/driver.h"
    claims = same_constants(
        ours,
        "CU_",
        """CU_OUT_OF_MEMORY=CUDA_ERROR_OUT_OF_MEMORY CU_NOT_INITIALIZED=CUDA_ERROR_NOT_INITIALIZED
        CU_NO_DEVICE=CUDA_ERROR_NO_DEVICE CU_DEVICE_CLOCK_KHZ=CU_DEVICE_ATTRIBUTE_CLOCK_RATE
        CU_DEVICE_MULTIPROCESSORS=CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
        CU_DEVICE_MEMORY_CLOCK_KHZ=CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE
        CU_DEVICE_MEMORY_BUS_BITS=CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH
        CU_DEVICE_MAJOR=CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
        CU_DEVICE_MINOR=CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
        CU_DEVICE_SHARED_PER_BLOCK=CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        CU_FUNCTION_MAX_DYNAMIC_SHARED=CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        CU_FUNCTION_SHARED_CARVEOUT=CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
        CU_CARVEOUT_DEFAULT=CU_SHAREDMEM_CARVEOUT_DEFAULT CU_CARVEOUT_ALL_SHARED=CU_SHAREDMEM_CARVEOUT_MAX_SHARED
        CU_HOST_ALLOC_MAPPED=CU_MEMHOSTALLOC_DEVICEMAP CU_CAPTURE_RELAXED=CU_STREAM_CAPTURE_MODE_RELAXED
        CU_LAUNCH_PROGRAMMATIC=CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION""",
        "ours::",
    )
    geometry = "geometry.grid=gridDimX geometry.block=blockDimX geometry.shared_bytes=sharedMemBytes"
    claims += same_struct("ours::cu_launch_attribute", "CUlaunchAttribute", "id=id value=value")
    claims += same_struct(
        "ours::cu_launch_config",
        "CUlaunchConfig",
        f"{geometry} stream=hStream attributes=attrs attribute_count=numAttrs",
    )
    claims += same_struct(
        "ours::cu_kernel_node",
        "CUDA_KERNEL_NODE_PARAMS_v2",
        f"function=func {geometry} parameters=kernelParams extra=extra kernel=kern context=ctx",
    )
    claims += same_struct("ours::cu_edge", "CUgraphEdgeData", "from_port=from_port to_port=to_port type=type")
    functions = [*re.findall(r'X\((cu\w+), "(\w*)"', ours.read_text()), ("cuGraphAddDependencies_v2", "")]
    # The header renames some functions to their latest version. It declares the others too for the driver's own build.
    renamed = "".join(f"#undef {name}\n" for name, _ in functions)
    claims += [f"called_alike(decltype(ours::cuda.{name})(), &{name}{suffix})" for name, suffix in functions]
    # C++ does not let a pointer's type have the name of its struct.
    declarations = re.sub(
        r"^#include.*|(?<=^typedef struct )\w+(?= \*)",
        lambda found: "" if "#" in found[0] else "opaque",
        ours.read_text(),
        flags=re.MULTILINE,
    )
    assert_compiles(
        f'#define __CUDA_API_VERSION_INTERNAL\n#include "{real}"\n{renamed}namespace ours {{\n{declarations}\n}}',
        claims,
    )


def test_dlpack():
    real = real_header("dlpack.h", ("tvm_ffi", "include/dlpack"), ("torch", "include/ATen"))
    ours = ROOT / "python/extension/dlpack.h"
    claims = same_constants(
        ours,
        "DLPACK_",
        """DLPACK_MAJOR=DLPACK_MAJOR_VERSION DLPACK_READ_ONLY=DLPACK_FLAG_BITMASK_READ_ONLY DLPACK_CPU=kDLCPU
        DLPACK_CUDA=kDLCUDA DLPACK_CUDA_HOST=kDLCUDAHost DLPACK_CUDA_MANAGED=kDLCUDAManaged
        DLPACK_IS_COPIED=DLPACK_FLAG_BITMASK_IS_COPIED""",
    )
    claims += same_struct("dlpack_type", "DLDataType", "code=code bits=bits lanes=lanes")
    claims += same_struct(
        "dlpack_tensor",
        "DLTensor",
        """data=data device_type=device.device_type device_index=device.device_id rank=ndim type=dtype shape=shape
        strides=strides byte_offset=byte_offset""",
    )
    owned = "tensor=dl_tensor owner=manager_ctx release=deleter"
    claims += same_struct("dlpack_legacy", "DLManagedTensor", owned)
    claims += same_struct(
        "dlpack_versioned", "DLManagedTensorVersioned", f"major=version.major minor=version.minor flags=flags {owned}"
    )
    claims += same_struct(
        "dlpack_exchange",
        "DLPackExchangeAPI",
        "major=header.version.major older=header.prev_api borrow=dltensor_from_py_object_no_sync current_stream=current_work_stream",
    )
    assert_compiles(f'#include "{real}"\n#include "{ours}"', claims)


def test_tritons_backend_interface():
    """Its headers come with the server's container, or with the repository triton-inference-server/core."""
    folder = os.environ.get("STOKER_TEST_TRITON_INCLUDE", "/opt/tritonserver/include")
    real, ours = real_header("triton/core/tritonbackend.h", (None, folder)), ROOT / "serving/triton.h"
    listed = """TRITON_API_MAJOR=TRITONBACKEND_API_VERSION_MAJOR TRITON_API_MINOR=10 TRITON_CONFIG_VERSION=1
        TRITON_RESPONSE_FINAL=TRITONSERVER_RESPONSE_COMPLETE_FINAL TRITON_RELEASE_ALL=TRITONSERVER_REQUEST_RELEASE_ALL
        TRITON_INVALID_ARGUMENT=TRITONSERVER_ERROR_INVALID_ARG TRITON_WARNING=TRITONSERVER_LOG_WARN
        TRITON_HOST=TRITONSERVER_MEMORY_CPU TRITON_PINNED=TRITONSERVER_MEMORY_CPU_PINNED TRITON_GPU=TRITONSERVER_MEMORY_GPU"""
    for family, names in ("ERROR", "INTERNAL NOT_FOUND UNAVAILABLE UNSUPPORTED"), ("LOG", "INFO ERROR VERBOSE"):
        listed += "".join(f" TRITON_{name}=TRITONSERVER_{family}_{name}" for name in names.split())
    listed += "".join(
        f" TRITON_KIND_{name}=TRITONSERVER_INSTANCEGROUPKIND_{name}" for name in ("AUTO", "CPU", "GPU", "MODEL")
    )
    claims = [
        *same_constants(ours, "TRITON_", listed, "ours::"),
        "ours::TRITON_API_MINOR <= TRITONBACKEND_API_VERSION_MINOR",
    ]
    claims += [
        f"called_alike(&ours::{name}, &::{name})"
        for name in re.findall(r"\b(TRITON(?:SERVER|BACKEND)_\w+)\(", ours.read_text())
    ]
    types = re.findall(r'\[(\d+)\] = \{\w+, "(\w+)"\}', (ROOT / "serving/types.c").read_text())
    claims += [f"TRITONSERVER_{name} == {number}" for number, name in types]
    assert_compiles(f'#include "{real}"\nnamespace ours {{\n#include "{ours}"\n}}', claims, folder)
