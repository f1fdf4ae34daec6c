// What programs take from CUB, cooperative groups and CUDA's headers.

#include <cassert>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>
#include <cuda/atomic>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace cg = cooperative_groups;

#define ENTRY extern "C" __global__ void
#define THREAD const unsigned id = blockIdx.x * blockDim.x + threadIdx.x, x = in[id]

ENTRY block_sort(const unsigned *in, unsigned *out) {
    THREAD;
    using Sort = cub::BlockRadixSort<unsigned, 128, 2>;
    using Scan = cub::BlockScan<unsigned, 128>;
    __shared__ Sort::TempStorage sorting;
    __shared__ Scan::TempStorage scanning;
    unsigned keys[2] = {x, in[id + 256]};
    Sort(sorting).Sort(keys, 0, 8);
    out[4 * id] = keys[0], out[4 * id + 1] = keys[1];
    Scan(scanning).ExclusiveSum(x, out[4 * id + 2]);
}

ENTRY groups(const unsigned *in, unsigned *out) {
    THREAD;
    assert(id < 256);
    const auto tile = cg::tiled_partition<8>(cg::this_thread_block());
    out[4 * id] = cg::reduce(tile, x, cg::plus<unsigned>()) + tile.shfl_up(x, 3) + tile.ballot(x & 1);
    out[4 * id + 1] = __float_as_uint(cg::reduce(tile, float(x), cg::plus<float>()));
    const auto alike = cg::labeled_partition(cg::tiled_partition<32>(cg::this_thread_block()), x % 3);
    out[4 * id + 2] = alike.size() + 100 * alike.thread_rank() + alike.shfl(x, 0);
    // Lanes of one warp pass values through shared memory with no barrier.
    __shared__ unsigned passed[128];
    passed[threadIdx.x] = x;
    __syncwarp();
    out[4 * id + 3] = passed[threadIdx.x ^ 5];
}

ENTRY scoped_atomics(const unsigned *in, unsigned *out) {
    THREAD;
    cuda::atomic_ref<unsigned, cuda::thread_scope_device> total(out[0]);
    cuda::atomic_ref<unsigned, cuda::thread_scope_block> own(out[256 + id]);
    total.fetch_add(x, cuda::memory_order_acq_rel);
    own.store(x, cuda::memory_order_release);
    out[512 + id] = own.exchange(3) + own.load(cuda::memory_order_acquire);
}

ENTRY intrinsics(const unsigned *in, unsigned *out) {
    THREAD;
    const unsigned y = in[id + 256], a = x & 0xbfffbfff, b = y & 0xbfffbfff;
    const __half2 h = reinterpret_cast<const __half2 &>(a), k = reinterpret_cast<const __half2 &>(b);
    const __nv_bfloat162 p = reinterpret_cast<const __nv_bfloat162 &>(a), q = reinterpret_cast<const __nv_bfloat162 &>(b);
    const __half2 halves = __hadd2(__hmax2(__lowhigh2highlow(h), __habs2(k)), __hmul2(__hgt2(h, k), h2floor(k)));
    const __nv_bfloat162 brains = __hsub2(__hmul2(p, q), __hneg2(q));
    out[4 * id] = reinterpret_cast<const unsigned &>(halves) ^ reinterpret_cast<const unsigned &>(brains);
    out[4 * id + 1] = __vabsdiffu4(x, y) + __vaddss2(x, y) + __vcmpgts4(x, y) + __vsadu4(x, y) + __vimax3_s16x2(x, y, a);
    out[4 * id + 2] = unsigned((static_cast<unsigned __int128>(x * 0x100000001ull) * (y * 0x10001ull)) >> 70) + __hadd(int(x), int(y));
    out[4 * id + 3] = __float_as_uint(__fdiv_rd(x, y | 1)) ^ __float_as_uint(__fsqrt_ru(x)) ^ unsigned(__double2float_rz(__dmul_ru(x, 1e-10 * y)));
}
