"""The GPU simulator itself: it must compute what hardware does, and catch the mistakes that it claims to."""

import ctypes as ct
import os

import numpy as np
import pytest

PRELUDE = """
typedef unsigned u32;
#define ASM(...) asm volatile(__VA_ARGS__ : "memory")
__shared__ __align__(1024) float tile[1024];
__shared__ __align__(8) unsigned long long barrier;
#define TILE (u32) __cvta_generic_to_shared(tile)
#define BARRIER (u32) __cvta_generic_to_shared(&barrier)
#define AWAIT ASM("{.reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra L;}" ::"r"(BARRIER))
__device__ __noinline__ float twice(float x) { return 2 * x; }
"""


class Fault(Exception):
    pass


class LaunchConfig(ct.Structure):
    _fields_ = (("sizes", ct.c_uint * 7), ("stream", ct.c_void_p), ("attributes", ct.c_void_p), ("count", ct.c_uint))


class Simulator:
    def __init__(self, environment):
        self.driver = ct.CDLL(environment["STOKER_CUDA_DRIVER"])
        self.nvrtc = ct.CDLL(environment["STOKER_NVRTC"])
        self.call("cuInit", 0)
        self.call("cuCtxPushCurrent_v2", self.make("cuDevicePrimaryCtxRetain", 0))

    def call(self, name, *arguments):
        if code := getattr(self.driver, name)(*arguments):
            self.driver.cuGetErrorString(code, ct.byref(text := ct.c_char_p()))
            raise Fault(text.value.decode())

    def make(self, name, *arguments):
        self.call(name, ct.byref(handle := ct.c_void_p()), *arguments)
        return handle

    def compile(self, source):
        program, size = ct.c_void_p(), ct.c_size_t()
        assert not self.nvrtc.nvrtcCreateProgram(ct.byref(program), source.encode(), b"test.cu", 0, None, None)
        assert not self.nvrtc.nvrtcCompileProgram(program, 1, (ct.c_char_p * 1)(b"-arch=sm_90a"))
        self.nvrtc.nvrtcGetCUBINSize(program, ct.byref(size))
        self.nvrtc.nvrtcGetCUBIN(program, code := ct.create_string_buffer(size.value))
        self.nvrtc.nvrtcDestroyProgram(ct.byref(program))
        return code

    def run(self, body, data=None, blocks=1, threads=64, attributes="", dependent=False):
        """Runs a kernel with `float *x` and the thread's index `t`, and returns what is left in x."""
        data = np.arange(256, dtype=np.float32) if data is None else data.copy()
        source = f'{PRELUDE} extern "C" __global__ void {attributes} run(float *x) {{ int t = threadIdx.x; {body} }}'
        function = self.make("cuModuleGetFunction", self.make("cuModuleLoadData", self.compile(source)), b"run")
        host, size = ct.c_void_p(data.ctypes.data), ct.c_size_t(data.nbytes)
        memory = self.make("cuMemAlloc_v2", size)
        self.call("cuMemcpyHtoDAsync_v2", memory, host, size, None)
        programmatic = (ct.c_uint64 * 9)(6, 1)
        config = LaunchConfig((blocks, 1, 1, threads, 1, 1, 0), None, ct.addressof(programmatic), dependent)
        self.call("cuLaunchKernelEx", ct.byref(config), function, (ct.c_void_p * 1)(ct.addressof(memory)), None)
        self.call("cuMemcpyDtoHAsync_v2", host, memory, size, None)
        self.call("cuMemFree_v2", memory)
        return data


@pytest.fixture(scope="module")
def gpu(simulator):
    if os.environ.get("STOKER_SIMULATOR", "sm_90") != "sm_90":
        pytest.skip("this process simulates another GPU")
    opened = Simulator(simulator)
    yield opened
    opened.call("cuCtxPopCurrent_v2", None)


def test_library_functions(gpu):
    x = np.linspace(0.01, 40, 256, dtype=np.float32)
    found = gpu.run(
        "x[t] = twice(expf(-x[t]) + sinf(x[t] * 4096) + log1pf(x[t]) + pow((double)x[t], 0.3));", x, threads=256
    )
    wide = x.astype(np.float64)
    np.testing.assert_allclose(found, 2 * (np.exp(-wide) + np.sin(wide * 4096) + np.log1p(wide) + wide**0.3), atol=3e-6)


def test_long_argument_reduction(gpu):
    x = np.geomspace(1e10, 1e30, 64, dtype=np.float32)
    np.testing.assert_allclose(gpu.run("x[t] = cos((double)x[t]);", x), np.cos(x.astype(np.float64)), atol=1e-7)


def test_rounding_to_half(gpu):
    x = np.array([65519, 65520, 1 + 2**-11, 1 + 3 * 2**-11, 2**-25, 3 * 2**-25, -1e-30, np.inf] * 8, np.float32)
    found = gpu.run('ASM("{.reg .f16 h; cvt.rn.f16.f32 h, %0; cvt.f32.f16 %0, h;}" : "+f"(x[t]) :);', x)
    with np.errstate(over="ignore"):
        assert found.tobytes() == x.astype(np.float16).astype(np.float32).tobytes()


def test_lanes_meet_again_after_diverging(gpu):
    found = gpu.run("float s = 0; for (int i = 0; i < t; i++) s += x[128 + i]; x[t] = __shfl_xor_sync(~0u, s, 1);")
    np.testing.assert_array_equal(found[:64], [sum(range(128, 128 + (t ^ 1))) for t in range(64)])


def test_blocks_of_a_cluster_share_memory(gpu):
    body = """tile[t] = x[blockIdx.x * 64 + t];
        ASM("barrier.cluster.arrive; barrier.cluster.wait;" ::);
        ASM("{.reg .u32 a; mapa.shared::cluster.u32 a, %1, %2; ld.shared::cluster.f32 %0, [a];}"
            : "=f"(x[blockIdx.x * 64 + t]) : "r"(TILE + 4 * t), "r"(blockIdx.x % 2 ^ 1));
        ASM("barrier.cluster.arrive; barrier.cluster.wait;" ::);"""
    found = gpu.run(body, blocks=4, attributes="__cluster_dims__(2, 1, 1)")
    np.testing.assert_array_equal(found, np.arange(256) ^ 64)


def test_a_block_may_wait_for_a_later_one(gpu):
    found = gpu.run("volatile float *v = x; if (blockIdx.x) v[0] = 7; else while (v[0] != 7) {}", blocks=2)
    assert found[0] == 7


@pytest.mark.parametrize("waits", [True, False])
def test_a_copy_lands_only_when_awaited(gpu, waits):
    body = f"""ASM("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(TILE + 4 * t), "l"(x + 64 + t));
        if ({int(waits)}) ASM("cp.async.wait_all;" ::);
        x[t] = tile[t];"""
    np.testing.assert_array_equal(gpu.run(body)[:64], np.arange(64, 128) if waits else np.nan)


WGMMA = """float d[4] = {};
    unsigned long long matrix = TILE >> 4 | 8 << 16 | 16ull << 32;
    ASM("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4,"
        "0, 1, 1, 0, 0; wgmma.commit_group.sync.aligned;" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(matrix));"""
MISTAKES = {
    "out-of-bounds write": "x[t + 129] = 0;",
    "misaligned": "x[t] = ((float2 *)(x + 1))[t].x + ((float2 *)(x + 1))[t].y;",
    "of shared memory": "tile[t] = 1; __syncthreads(); x[t] = tile[t * 100];",
    "lacks 1 of 129 arrivals": """if (!t) ASM("mbarrier.init.shared.b64 [%0], 129;" ::"r"(BARRIER));
        __syncthreads(); ASM("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(BARRIER)); AWAIT;""",
    "holds no mbarrier": "AWAIT;",
    "unknown instruction": 'ASM("frobnicate.b32 %0;" ::"r"(t));',
    "no fence.proxy.async": "tile[t] = 1; __syncthreads();" + WGMMA,
    "before wgmma.wait_group": WGMMA + "x[t] = d[0] * 3;",
    "changed while the wgmma": WGMMA + 'tile[0] = 1; ASM("wgmma.wait_group.sync.aligned 0;" ::);',
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_reported_with_their_line(gpu, message):
    with pytest.raises(Fault, match=message) as caught:
        gpu.run(MISTAKES[message], threads=128)
    assert "line" in str(caught.value)


def test_a_dependent_launch_must_wait_before_it_writes(gpu):
    with pytest.raises(Fault, match=r"before griddepcontrol\.wait"):
        gpu.run("x[t] = 1;", dependent=True)
