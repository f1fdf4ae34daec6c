// Matrix fragments on their way through shared memory, cache policies, and a GEMM that uses them all.
// matrices.ptx is this file through `nvcc -ptx -arch=sm_90`.

#define ENTRY extern "C" __global__ void
#define THREAD const unsigned t = threadIdx.x, id = blockIdx.x * blockDim.x + t

__device__ unsigned shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

#define X1 "{%0}"
#define X2 "{%0, %1}"
#define X4 "{%0, %1, %2, %3}"
#define LOAD(FORM, LIST, ADDRESS) \
    asm volatile("ldmatrix.sync.aligned.m8n8." FORM ".b16 " LIST ", [%4];" \
                 : "+r"(r.x), "+r"(r.y), "+r"(r.z), "+r"(r.w) : ADDRESS : "memory")
#define STORE(FORM, LIST, ADDRESS) \
    asm volatile("stmatrix.sync.aligned.m8n8." FORM ".b16 [%4], " LIST ";" \
                 :: "r"(r.x), "r"(r.y), "r"(r.z), "r"(r.w), ADDRESS : "memory")

// The rows are scattered, and the lanes whose address is not used hold one that is out of bounds.
__device__ uint4 *row(uint4 *rows, unsigned used) {
    const unsigned t = threadIdx.x;
    return rows + (t % 32 < used ? (t & 96) + (t * 13 + 5) % 32 : 3000);
}

ENTRY load_matrices(const uint4 *in, uint4 *out) {
    THREAD;
    __shared__ uint4 rows[128];
    rows[t] = in[id];
    __syncthreads();
    uint4 r = {};
    out += 4 * id;
    LOAD("x4.shared", X4, "r"(shared_address(row(rows, 32)))); out[0] = r;
    LOAD("x4.trans", X4, "l"(row(rows, 32))); out[1] = r;
    LOAD("x1.shared::cta", "{%2}", "r"(shared_address(row(rows, 8))));
    LOAD("x2.trans.shared", X2, "r"(shared_address(row(rows, 16)))); out[2] = r;
    if (t & 32) {  // only one of a wave's two warps
        LOAD("x2", X2, "l"(row(rows, 16)));
        LOAD("x1.trans.shared", "{%2}", "r"(shared_address(row(rows, 8))));
    }
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(r.w));
    out[3] = r;
}

ENTRY store_matrices(const uint4 *in, uint4 *out) {
    THREAD;
    __shared__ uint4 rows[4][128];
    for (auto &tile : rows) tile[t] = {};
    __syncthreads();
    const uint4 r = in[id];
    STORE("x4.shared", X4, "r"(shared_address(row(rows[0], 32))));
    STORE("x4.trans", X4, "l"(row(rows[1], 32)));
    STORE("x2.trans.shared::cta", X2, "r"(shared_address(row(rows[2], 16))));
    STORE("x1", X1, "l"(row(rows[3], 8)));
    __syncthreads();
    for (int i = 0; i < 4; i++) out[4 * id + i] = rows[i][t];
}

ENTRY cache_policies(const unsigned *in, unsigned *out) {
    THREAD;
    unsigned long long whole, part, range, converted;
    asm("createpolicy.fractional.L2::evict_last.b64 %0;" : "=l"(whole));
    asm("createpolicy.fractional.L2::evict_normal.L2::evict_first.b64 %0, 0.25;" : "=l"(part));
    asm("createpolicy.range.L2::evict_first.L2::evict_unchanged.b64 %0, [%1], 512, 1024;" : "=l"(range) : "l"(in));
    asm("createpolicy.cvt.L2.b64 %0, %1;" : "=l"(converted) : "l"(0x10F0000000000000));
    unsigned x, old;
    out += 2 * id;
    asm("ld.global.nc.L1::no_allocate.L2::cache_hint.L2::128B.b32 %0, [%1], %2;" : "=r"(x) : "l"(in + id), "l"(range));
    asm volatile("st.global.L1::evict_first.L2::cache_hint.b32 [%0], %1, %2;" :: "l"(out), "r"(x), "l"(whole) : "memory");
    asm volatile("atom.global.add.L2::cache_hint.u32 %0, [%1], 7, %2;" : "=r"(old) : "l"(out), "l"(part) : "memory");
    asm volatile("red.global.xor.L2::cache_hint.b32 [%0+4], %1, %2;" :: "l"(out), "r"(~old), "l"(converted) : "memory");
}

// Each warp takes 16 rows of a 64 x 64 A, times a 64 x 8 B. Both are f16, by rows.
ENTRY gemm(const uint4 *a, const uint4 *b, float4 *d, int steps) {
    THREAD;
    __shared__ uint4 a_tile[64][8], b_tile[64];
    unsigned long long policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    for (int i = t; i < 512; i += 128)
        asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;"
                     :: "r"(shared_address(&a_tile[i / 8][(i ^ i / 8) % 8])), "l"(a + i), "l"(policy) : "memory");
    if (t < 64) b_tile[t] = b[64 * blockIdx.x + t];
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
    float4 acc = {};
#pragma unroll 2
    for (int step = 0; step < steps; step++) {
        const unsigned m = t / 32 * 16 + t % 16;
        uint4 r = {};
        LOAD("x4.shared", X4, "r"(shared_address(&a_tile[m][(2 * step + t / 16 % 2 ^ m) % 8])));
        const uint4 from_a = r;
        LOAD("x2.trans.shared", X2, "r"(shared_address(&b_tile[16 * step + t % 16])));
        if (t < 96 || step != 1)  // only one of a wave's two warps
            asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 " X4 ", {%4, %5, %6, %7}, {%8, %9}, " X4 ";"
                : "+f"(acc.x), "+f"(acc.y), "+f"(acc.z), "+f"(acc.w)
                : "r"(from_a.x), "r"(from_a.y), "r"(from_a.z), "r"(from_a.w), "r"(r.x), "r"(r.y));
    }
    d[id] = acc;
}
