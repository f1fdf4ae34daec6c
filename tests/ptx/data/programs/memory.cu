// Every state space, and the ways into them.

#include <cuda_fp16.h>
#include <cuda_pipeline_primitives.h>

#define ENTRY extern "C" __global__ void
#define THREAD const unsigned t = threadIdx.x, id = blockIdx.x * blockDim.x + t

__constant__ float weights[5] = {0.0625f, -0.25f, 0.375f, 0.25f, 1e-40f};
__constant__ short offsets[2][3] = {{-1, 2}, {300, -400, 5}};
__device__ unsigned primes[8] = {2, 3, 5, 7, 11};
__device__ unsigned *halves[2] = {primes, primes + 3};
__device__ unsigned mailbox[256];
struct __attribute__((packed)) Named { char tag; const char *name; };
__device__ Named names[2] = {{1, "first"}, {2, "other"}};

ENTRY tables(const unsigned *in, unsigned *out) {
    THREAD;
    const unsigned x = in[id];
    mailbox[id] = x;
    __syncthreads();
    out[4 * id] = __float_as_uint(weights[x % 5]);
    out[4 * id + 1] = offsets[x & 1][x % 3] + halves[x >> 1 & 1][x >> 2 & 3];
    out[4 * id + 2] = mailbox[id ^ 33];
    out[4 * id + 3] = names[x & 1].name[x % 5];
}

ENTRY widths(const unsigned *__restrict__ in, unsigned *out) {
    THREAD;
    const uint4 quad = reinterpret_cast<const uint4 *>(in)[id];
    const char4 bytes = reinterpret_cast<const char4 *>(in)[id + 1];
    const short2 shorts = __ldcg(reinterpret_cast<const short2 *>(in) + id);
    const long long wide = reinterpret_cast<const volatile signed char *>(in)[id];
    reinterpret_cast<ushort4 *>(out)[2 * id] = make_ushort4(quad.x + quad.w, quad.y ^ quad.z, shorts.x, shorts.y >> 3);
    reinterpret_cast<uchar4 *>(out)[4 * id + 2] = make_uchar4(bytes.w, bytes.x >> 1, wide >> 40, bytes.y * bytes.z);
    reinterpret_cast<unsigned char *>(out)[16 * id + 13] = quad.x;
}

ENTRY shared_memory(const unsigned *in, unsigned *out) {
    THREAD;
    __shared__ unsigned char bytes[131];
    __shared__ __align__(16) uint4 staged[128];
    extern __shared__ double dynamic[];
    bytes[t] = in[id];
    dynamic[t] = in[id] * 0.5;
    __pipeline_memcpy_async(staged + t, in + 4 * id, 16, t % 2 ? 6 : 0);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    const int odd = __syncthreads_count(in[id] & 1);
    unsigned size;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(size));
    const uint4 other = staged[127 - t];
    reinterpret_cast<uint4 *>(out)[id] = {bytes[t ^ 77] + size, unsigned(dynamic[t ^ 64]), other.x + other.z + other.w, unsigned(odd)};
}

ENTRY local_memory(const unsigned *in, unsigned *out) {
    THREAD;
    unsigned short sorted[9];
    for (int i = 0; i < 9; ++i) {
        int at = i;
        const unsigned short value = in[id + 37 * i];
        for (; at && sorted[at - 1] > value; --at) sorted[at] = sorted[at - 1];
        sorted[at] = value;
    }
    for (int i = 0; i < 4; ++i) out[4 * id + i] = sorted[(in[id] + 2 * i) % 9];
}

__noinline__ __device__ unsigned swap_in(unsigned *at, unsigned value) {
    const unsigned old = *at;
    *at = value;
    return old + __isShared(at) + 2 * __isLocal(at) + 4 * __isGlobal(at);
}

ENTRY generic_memory(const unsigned *in, unsigned *out) {
    THREAD;
    __shared__ unsigned shared[128];
    unsigned local[2] = {in[id + 1], in[id + 2]};
    shared[t] = in[id + 3];
    unsigned *const places[] = {shared + t, local + (t & 1), out + 4 * id};
    out[4 * id + 1] = swap_in(places[in[id] % 3], in[id]);
    out[4 * id + 2] = shared[t];
    out[4 * id + 3] = local[0] - local[1];
}

struct Settings { char shift; double scale; const unsigned *in; short table[5]; float bias; };

__noinline__ __device__ short pick(const Settings &settings, unsigned i) { return settings.table[i % 5]; }

ENTRY parameters(signed char small, const __grid_constant__ Settings settings, unsigned short mask, unsigned *out, float gain) {
    const unsigned t = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    const unsigned id = ((blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x) * blockDim.x * blockDim.y * blockDim.z + t;
    const unsigned x = settings.in[id];
    out[4 * id] = (x >> settings.shift & mask) + small;
    out[4 * id + 1] = settings.table[x % 5] * pick(settings, x >> 8);
    out[4 * id + 2] = __float_as_uint(float(x * settings.scale) * gain + settings.bias);
    out[4 * id + 3] = __shfl_xor_sync(~0u, t, 21) + 1000 * gridDim.z;
}

// The order of atomics is free, so these keep only what every order gives.
template <class T> __device__ void integer_atomics(T *at, T x) {
    atomicAdd(at, x), atomicMin(at + 1, x), atomicMax(at + 2, x);
    atomicAnd(at + 3, x | ~T(255) | x >> 8 | x >> 16), atomicOr(at + 4, x & x >> 8 & x >> 16), atomicXor(at + 5, x);
}

ENTRY shared_atomics(const unsigned *in, unsigned *out) {
    THREAD;
    __shared__ __align__(8) unsigned words[128];
    words[t] = t < 32 ? in[t] : 0;
    __syncthreads();
    integer_atomics(words, in[id]);
    integer_atomics(reinterpret_cast<int *>(words + 6), int(in[id]));
    integer_atomics(reinterpret_cast<unsigned long long *>(words + 12), 0x100000001ull * in[id]);
    atomicInc(words + 32, 50), atomicDec(words + 33, 50), atomicAdd(words + 64 + in[id] % 64, 1);
    atomicAdd(reinterpret_cast<float *>(words + 34), __uint_as_float(in[id] & 0xff));
    atomicAdd(reinterpret_cast<double *>(words + 36), double(in[id]));
    __syncthreads();
    out[id] = words[t];
}

ENTRY global_atomics(const unsigned *in, unsigned *out) {
    THREAD;
    const unsigned x = in[id];
    integer_atomics(out, x);
    integer_atomics(reinterpret_cast<unsigned long long *>(out + 6), 0x100000001ull * x);
    atomicMin(reinterpret_cast<long long *>(out + 18), 3ll * int(x));
    atomicInc(out + 20, 50), atomicDec(out + 21, 50);
    if (id % 32 == 0)
        for (unsigned seen = 0, old; (old = atomicCAS(out + 22, seen, seen + x)) != seen;) seen = old;
    __threadfence();
}

// Each thread has words of its own here, so the old values can be compared too.
ENTRY returning_atomics(const unsigned *in, unsigned *out) {
    THREAD;
    unsigned *own = out + 16 * id;
    const unsigned x = in[id], y = in[id + 256], small = 0x80ffffff;
    own[0] = x & small, own[2] = x & 0xbfffbfff, own[4] = x, own[6] = x & 3, own[8] = x, own[9] = y & 0x800fffff, own[12] = x & 0xbfffffff;
    __threadfence_block();
    own[1] = __float_as_uint(atomicAdd(reinterpret_cast<float *>(own), __uint_as_float(y & small)));
    const unsigned addend = y & 0xbfffbfff;
    atomicAdd(reinterpret_cast<__half2 *>(own + 2), reinterpret_cast<const __half2 &>(addend));
    own[3] = __half_as_ushort(atomicAdd(reinterpret_cast<__half *>(own + 2) + t % 2, __ushort_as_half(addend)));
    own[5] = atomicExch(own + 4, y) + atomicCAS(reinterpret_cast<unsigned short *>(own + 4) + 1, y >> 16 ^ t % 2, 9);
    own[7] = atomicCAS(own + 6, y & 3, 77);
    atomicAdd(reinterpret_cast<double *>(own + 8), __hiloint2double(x & 0x800fffff, y));
    own[13] = __float_as_uint(atomicAdd(reinterpret_cast<float *>(own + 12), __uint_as_float(y & 0xbfffffff)));
}
