// What one persistent kernel would gain: a token of decoder.py's large model at a context of 128, written by hand.
//
//     nvcc -O3 -arch=sm_90 -o persistent_decoder bench/persistent_decoder.cu && ./persistent_decoder
//
// Weights stream through shared memory from one step into the next. A step learns in one of two ways that its input is
// there, and both must choose the same token with the same score. The weights are random, and lie in the order in which
// they are read. The rotation of queries and keys is left out, and so is writing the cache.
#include <cuda_fp16.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

enum Signal { BY_COUNTER, BY_DATA };  // blocks count themselves; or no word is UNWRITTEN
enum Kind { QKV, ATTEND, OUT, GATE, DOWN, KINDS };

constexpr int LAYERS = 16, WIDTH = 2048, INNER = 8192, HEADS = 32, GROUP = 4, HEAD = 64, CONTEXT = 128;
constexpr int BLOCKS = 128, WARPS = 8, THREADS = 32 * WARPS, QKV_BLOCKS = BLOCKS - HEADS, VOCABULARY_TILES = 63;
constexpr int STEPS = LAYERS * KINDS + 1, RING = 11;
constexpr uint32_t UNWRITTEN = ~0u;

// Set to all ones before each token.
struct Mail {
  alignas(16) __half results[STEPS][INNER];
  int counters[STEPS][32];
  unsigned long long worst_first;  // the chosen token, below its score's complement
};

struct Model {
  const char *weights;
  const __half *embeddings, *gains, *cache;
  Mail *mail;
};

// A warp's unit is 16 columns of 128 bytes, and in 4 bits their scales.
template <int BITS> constexpr int UNIT_BYTES = BITS == 4 ? 2304 : 2048;
template <int BITS> constexpr int UNIT_DEPTH = 1024 / BITS;

// How many units each of a block's warps reads.
template <int BITS> __host__ __device__ int unit_count(int block) {
  return (LAYERS * ((block < QKV_BLOCKS ? 2 : 0) + 1 + 8 + 4) + VOCABULARY_TILES) * (WIDTH / WARPS / UNIT_DEPTH<BITS>);
}

__device__ float warp_sum(float x, int first = 1, int end = 32) {
  for (int lanes = first; lanes < end; lanes *= 2) x += __shfl_xor_sync(~0u, x, lanes);
  return x;
}

__device__ void mma(float (&d)[4], uint4 a, uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
      "%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

__device__ __half2 *pairs(uint4 &x) { return (__half2 *)&x; }

template <int BITS> struct Shared {
  uint4 ring[RING][WARPS][UNIT_BYTES<BITS> / 16], row[WARPS][INNER / WARPS / 8];
  uint64_t barriers[RING][WARPS];
  float sums[2][WARPS][8][16], squares[2][WARPS];
};

template <int BITS, Signal SIGNAL> struct Block {
  const Model &model;
  Shared<BITS> &shared;
  int next_unit = 0, slot = 0, parity = 0, set = 0;
  float squares_of_warp = 0;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;

  __device__ uint32_t barrier(int at) const { return __cvta_generic_to_shared(&shared.barriers[at][warp]); }

  __device__ void fetch(int into) {
    const char *from =
        model.weights + ((size_t)next_unit * BLOCKS * WARPS + blockIdx.x * WARPS + warp) * UNIT_BYTES<BITS>;
    if (next_unit++ >= unit_count<BITS>(blockIdx.x) || lane) return;
    asm volatile(
        "{.reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], "
        "policy;}" ::"r"((uint32_t)__cvta_generic_to_shared(shared.ring[into][warp])),
        "l"(from), "r"(UNIT_BYTES<BITS>), "r"(barrier(into))
        : "memory");
  }

  __device__ void fill_ring() {
    if (lane < RING) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async;" ::"r"(barrier(lane)));
    __syncwarp();
    for (int i = 0; i < RING; i++) fetch(i);
  }

  // ---- Between steps ----

  __device__ void await_input(int step) const {
    if (SIGNAL != BY_COUNTER || !step) return;
    const int last = (step % KINDS == ATTEND ? QKV_BLOCKS : step % KINDS == OUT ? HEADS : BLOCKS) - 1;
    for (int count = -1, tries = 0; !threadIdx.x && count < last; tries++) {
      asm volatile("ld.acquire.gpu.s32 %0, [%1];" : "=r"(count) : "l"(model.mail->counters[step - 1]) : "memory");
      if (tries > 1 << 20) __trap();
    }
    __syncthreads();
  }

  template <int COUNT> __device__ void receive(uint4 (&x)[COUNT], const __half *from, int stride, int jump = 0) const {
    for (int tries = 0; tries < 1 << 20; tries++) {
      bool whole = true;
      for (int i = 0; i < COUNT; i++)
        asm volatile("ld.relaxed.gpu.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x[i].x), "=r"(x[i].y), "=r"(x[i].z), "=r"(x[i].w)
                     : "l"(from + i * stride + (i ? jump : 0))
                     : "memory");
      for (const uint4 &next : x) whole &= max(max(next.x, next.y), max(next.z, next.w)) != UNWRITTEN;
      if (whole || SIGNAL != BY_DATA) return;
    }
    __trap();
  }

  // From each of the first `count` threads.
  __device__ void send(int step, int count, int first_column, float x) const {
    const __half2 pair = __floats2half2_rn(x, __shfl_xor_sync(~0u, x, 1));
    if (threadIdx.x < count && lane % 2 == 0)
      asm volatile("st.relaxed.gpu.u32 [%0], %1;" ::"l"(&model.mail->results[step][first_column + threadIdx.x]),
                   "r"(*(const uint32_t *)&pair));
    if (SIGNAL != BY_COUNTER) return;
    __syncthreads();
    if (!threadIdx.x) asm volatile("red.release.gpu.add.s32 [%0], 1;" ::"l"(model.mail->counters[step]) : "memory");
  }

  __device__ const __half *result(int step) const { return step < 0 ? model.embeddings : model.mail->results[step]; }

  // ---- Products ----

  // Each warp takes its own part of the row. A norm's division is left to the sums.
  template <int DEPTH, bool NORMED> __device__ void load_row(int step) {
    uint4 x[DEPTH / WIDTH], gains = NORMED ? ((const uint4 *)model.gains)[step * THREADS + threadIdx.x] : uint4{};
    await_input(step);
    receive(x, result(step - 1) + warp * (DEPTH / WARPS) + lane * 8, 256);
    float squares = 0;
    for (int i = 0; i < 4 && NORMED; i++) {
      const float2 pair = __half22float2(pairs(x[0])[i]);
      squares += pair.x * pair.x + pair.y * pair.y;
      pairs(x[0])[i] *= pairs(gains)[i];
    }
    for (int i = 0; i < DEPTH / WIDTH; i++) shared.row[warp][i * 32 + lane] = x[i];
    if (NORMED) squares_of_warp = warp_sum(squares);
    __syncwarp();
  }

  __device__ void multiply_unit(float (&sums)[4], int index) {
    asm volatile("{.reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN;}" ::"r"(
                     barrier(slot)),
                 "r"(parity)
                 : "memory");
    const uint4 *unit = shared.ring[slot][warp], *row = shared.row[warp] + index * (UNIT_DEPTH<BITS> / 8);
    float low[4] = {}, high[4] = {}, offsets[4] = {};
    for (int i = 0; i < 2 && BITS == 16; i++) {
      const uint4 x = row[i * 4 + lane % 4];
      mma(sums, unit[i * 64 + lane], x.x, x.y);
      mma(high, unit[i * 64 + 32 + lane], x.z, x.w);
    }
    // A code is a subnormal number as it is. Each of the product's eight columns sums one block of codes.
    for (int i = 0; i < 8 && BITS == 4; i++) {
      const uint4 both = unit[i / 2 * 32 + lane],
                  x = lane / 4 == lane % 4 * 2 + i / 4 ? row[i * 4 + lane % 4] : uint4{};
      const uint32_t a = i % 2 ? both.x : both.y, b = i % 2 ? both.z : both.w, LOW = 0xF000F, HIGH = LOW << 4;
      mma(low, {a & LOW, b & LOW, a >> 8 & LOW, b >> 8 & LOW}, x.x, x.z);
      mma(high, {a & HIGH, b & HIGH, a >> 8 & HIGH, b >> 8 & HIGH}, x.y, x.w);
      mma(offsets, {0x80008, 0x80008, 0x80008, 0x80008}, x.x, x.z);
      mma(offsets, {0x80008, 0x80008, 0x80008, 0x80008}, x.y, x.w);
    }
    for (int i = 0; i < 4; i++)
      sums[i] += BITS == 16 ? high[i]
                            : (low[i] + high[i] / 16 - offsets[i]) * 0x1p24f *
                                  __half2float(((const __half *)(unit + 128))[lane * 4 + i]);
    __syncwarp();
    fetch(slot);
    if (++slot == RING) slot = 0, parity ^= 1;
  }

  // Up to eight tiles. `total` then gives their sums.
  template <int DEPTH> __device__ void multiply(int tiles) {
    set ^= 1;
    for (int tile = 0; tile < tiles; tile++) {
      float sums[4] = {};
      for (int i = 0; i < DEPTH / WARPS / UNIT_DEPTH<BITS>; i++) multiply_unit(sums, i);
      for (int i = 0; i < 2; i++)
        shared.sums[set][warp][tile][i * 8 + lane / 4] =
            BITS == 16 ? sums[2 * i] : warp_sum(sums[2 * i] + sums[2 * i + 1], 1, 4);
    }
    shared.squares[set][warp] = squares_of_warp;
    __syncthreads();
  }

  __device__ float total(int column, bool normed) const {
    float sum = 0, squares = 0;
    for (int i = 0; i < WARPS; i++)
      sum += shared.sums[set][i][column / 16 % 8][column % 16], squares += shared.squares[set][i];
    return normed ? sum * rsqrtf(squares / WIDTH + 1e-5f) : sum;
  }

  template <int DEPTH> __device__ void add_to_residual(int step, int residual) {
    load_row<DEPTH, false>(step);
    const __half before = __ldcg(result(residual) + blockIdx.x * 16 + lane % 16);
    multiply<DEPTH>(1);
    send(step, 16, blockIdx.x * 16, total(threadIdx.x, false) + __half2float(before));
  }

  __device__ void choose_token(int step) {
    load_row<WIDTH, true>(step);
    unsigned long long best = ~0ull;
    for (int tile = 0; tile < VOCABULARY_TILES; tile += 7) {
      multiply<WIDTH>(7);
      const unsigned long long score = ~__float_as_uint(fmaxf(total(threadIdx.x % 112, true), 0));
      best = min(best, score << 32 | ((blockIdx.x * VOCABULARY_TILES + tile) * 16 + threadIdx.x % 112));
    }
    for (int lanes = 1; lanes < 32; lanes *= 2) best = min(best, __shfl_xor_sync(~0u, best, lanes));
    if (!lane && warp < 4) atomicMin(&model.mail->worst_first, best);
  }

  // ---- Attention: a block for each head, and eight lanes for each key. ----

  __device__ void attend(int step) {
    constexpr int KEYS = CONTEXT * 8 / THREADS;
    const int head = blockIdx.x - QKV_BLOCKS;
    const uint4 *cache = (const uint4 *)model.cache + (step / KINDS * HEADS + head) / GROUP * 2 * KEYS * THREADS;
    uint4 keys[KEYS], values[KEYS], fresh[3];
    for (int i = 0; i < KEYS; i++)
      keys[i] = cache[i * THREADS + threadIdx.x], values[i] = cache[(KEYS + i) * THREADS + threadIdx.x];
    await_input(step);
    receive(fresh, result(step - 1) + head * HEAD + lane % 8 * 8, WIDTH / GROUP,
            WIDTH - WIDTH / GROUP + (head / GROUP - head) * HEAD);
    if (threadIdx.x < 8) keys[0] = fresh[1], values[0] = fresh[2];
    float sums[9] = {};
    for (int i = 0; i < KEYS; i++) {
      __half2 score = {};
      for (int k = 0; k < 4; k++) score += pairs(keys[i])[k] * pairs(fresh[0])[k];
      const float weight = __expf(warp_sum(__low2float(score) + __high2float(score), 1, 8) / 8);
      for (int k = 0; k < 8; k++) sums[k] += weight * __half2float(((const __half *)&values[i])[k]);
      sums[8] += weight;
    }
    set ^= 1;
    for (int k = 0; k < 8; k++) shared.sums[set][warp][lane % 8 / 2][lane % 2 * 8 + k] = warp_sum(sums[k], 8);
    shared.sums[set][warp][4][0] = warp_sum(sums[8], 8);
    __syncthreads();
    send(step, HEAD, head * HEAD, total(threadIdx.x, false) / total(HEAD, false));
  }

  __device__ void run(int step) {
    if (step == STEPS - 1) return choose_token(step);
    const int kind = step % KINDS;
    if (kind == ATTEND && blockIdx.x >= QKV_BLOCKS) attend(step);
    if (kind == OUT) add_to_residual<WIDTH>(step, step - 3);
    if (kind == DOWN) add_to_residual<INNER>(step, step - 2);
    if (kind == QKV && blockIdx.x < QKV_BLOCKS) {
      load_row<WIDTH, true>(step);
      multiply<WIDTH>(2);
      send(step, 32, blockIdx.x * 32, total(threadIdx.x, true));
    }
    if (kind == GATE) {
      load_row<WIDTH, true>(step);
      multiply<WIDTH>(8);
      const float gate = total(threadIdx.x, true);
      send(step, 64, blockIdx.x * 64, gate / (1 + __expf(-gate)) * total(64 + threadIdx.x, true));
    }
  }
};

template <int BITS, Signal SIGNAL>
__global__ void __launch_bounds__(THREADS, 1) run_token(const __grid_constant__ Model model) {
  extern __shared__ __align__(128) char memory[];
  Block<BITS, SIGNAL> block = {model, *(Shared<BITS> *)memory};
  block.fill_ring();
  for (int step = 0; step < STEPS; step++) block.run(step);
}

// Uniform numbers. With `codes`, the first 2048 bytes of each unit are random nibbles instead.
__global__ void fill(__half *to, size_t count, float magnitude, bool codes) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    uint64_t bits = i * 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 31) * 0xBF58476D1CE4E5B9 >> 48;
    to[i] = codes && i % (UNIT_BYTES<4> / 2) < 1024 ? __ushort_as_half(bits)
                                                    : __float2half((bits / 32768.0f - 1) * magnitude);
  }
}

static void check(cudaError_t status) {
  if (status) fprintf(stderr, "error: %s\n", cudaGetErrorString(status)), exit(1);
}

static __half *random_halves(size_t count, float magnitude, bool codes = false) {
  __half *memory;
  check(cudaMalloc(&memory, 2 * count));
  fill<<<1024, 256>>>(memory, count, magnitude, codes);
  return memory;
}

// Prints a row of CSV, and returns the token and its score.
template <int BITS, Signal SIGNAL> static unsigned long long measure(const Model &model) {
  constexpr int REPEATS = 100;
  const cudaStream_t stream = cudaStreamPerThread;
  check(
      cudaFuncSetAttribute(run_token<BITS, SIGNAL>, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared<BITS>)));
  cudaGraph_t graph;
  cudaGraphExec_t token;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  check(cudaMemsetAsync(model.mail, 0xFF, sizeof(Mail), stream));
  run_token<BITS, SIGNAL><<<BLOCKS, THREADS, sizeof(Shared<BITS>), stream>>>(model);
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&token, graph));

  cudaEvent_t marks[2];
  for (cudaEvent_t &mark : marks) {
    check(cudaEventCreate(&mark));
    for (int i = 0; i < REPEATS; i++) check(cudaGraphLaunch(token, stream));
    check(cudaEventRecord(mark, stream));
  }
  unsigned long long chosen;
  float milliseconds;
  check(cudaMemcpy(&chosen, &model.mail->worst_first, sizeof chosen, cudaMemcpyDeviceToHost));
  check(cudaEventElapsedTime(&milliseconds, marks[0], marks[1]));
  printf("%s,%s,%.3f\n", BITS == 4 ? "4 bits" : "FP16", SIGNAL == BY_COUNTER ? "a counter" : "the data",
         milliseconds / REPEATS);
  return chosen;
}

template <int BITS> static void compare() {
  const size_t bytes = (size_t)unit_count<BITS>(0) * BLOCKS * WARPS * UNIT_BYTES<BITS>;
  Model model = {(const char *)random_halves(bytes / 2, BITS == 4 ? 0.006f : 0.03f, BITS == 4), random_halves(WIDTH, 1),
                 random_halves(STEPS * WIDTH, 1), random_halves(LAYERS * HEADS / GROUP * 2 * CONTEXT * HEAD, 1)};
  check(cudaMalloc(&model.mail, sizeof(Mail)));
  const unsigned long long first = measure<BITS, BY_COUNTER>(model), second = measure<BITS, BY_DATA>(model);
  if (first != second || first >> 32 == ~0u)
    fprintf(stderr, "error: the ways chose %llx and %llx\n", first, second), exit(1);
}

int main() {
  printf("Weights,A step waits for,A token (ms)\n");
  compare<16>();
  compare<4>();
}
