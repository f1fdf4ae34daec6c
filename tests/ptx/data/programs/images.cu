// Textures and surfaces. Each thread reads at its own pair of coordinates.

#define ENTRY extern "C" __global__ void
#define THREAD const int id = blockIdx.x * blockDim.x + threadIdx.x

ENTRY sample(cudaTextureObject_t texture, const float2 *at, uint4 *out) {
    THREAD;
    const float4 texel = tex2D<float4>(texture, at[id].x, at[id].y);
    out[id] = reinterpret_cast<const uint4 &>(texel);
}

ENTRY sample_integers(cudaTextureObject_t texture, const float2 *at, int4 *out) {
    THREAD;
    out[id] = tex2D<int4>(texture, at[id].x, at[id].y);
}

ENTRY gather(cudaTextureObject_t texture, const float2 *at, float4 *out) {
    THREAD;
    out[2 * id] = tex2Dgather<float4>(texture, at[id].x, at[id].y, 0);
    out[2 * id + 1] = tex2Dgather<float4>(texture, at[id].x, at[id].y, 1);
}

// A texture has one level here, so a level or a gradient changes nothing.
ENTRY sample_forms(cudaTextureObject_t texture, const float2 *at, float4 *out) {
    THREAD;
    const float x = at[id].x, y = at[id].y;
    float4 *row = out + 6 * id, t;
    row[0] = tex2DLod<float4>(texture, x, y, id % 3);
    row[1] = tex2DGrad<float4>(texture, x, y, {0.25f, 0.0f}, {0.0f, 0.25f});
#define RESULTS "=f"(t.x), "=f"(t.y), "=f"(t.z), "=f"(t.w)
    asm("tex.2d.v4.f32.s32 {%0, %1, %2, %3}, [%4, {%5, %6}];" : RESULTS : "l"(texture), "r"(id % 13), "r"(id % 9));
    row[2] = t;
    asm("tex.2d.v4.f32.f32 {%0, %1, %2, %3}, [%4, {%5, %6}], {%7, %8};" : RESULTS : "l"(texture), "f"(x), "f"(y), "r"(id % 16 - 8), "r"(1));
    row[3] = t;
    asm("tld4.a.2d.v4.f32.f32 {%0, %1, %2, %3}, [%4, {%5, %6}], {%7, %8};" : RESULTS : "l"(texture), "f"(x), "f"(y), "r"(-2), "r"(id % 3));
    row[4] = t;
    unsigned low, high, width, height;
    asm("tex.2d.v2.f16x2.f32 {%0, %1}, [%2, {%3, %4}];" : "=r"(low), "=r"(high) : "l"(texture), "f"(x), "f"(y));
    asm("txq.width.b32 %0, [%2]; txq.height.b32 %1, [%2];" : "=r"(width), "=r"(height) : "l"(texture));
    row[5] = {__uint_as_float(low), __uint_as_float(high), float(width), float(height)};
}

// Neighbouring threads use different textures.
ENTRY sample_either(cudaTextureObject_t even, cudaTextureObject_t odd, const float2 *at, float *out) {
    THREAD;
    out[id] = tex2D<float>(id & 1 ? odd : even, at[id].x, at[id].y);
}

// 16 x 16 threads stand over the surfaces and two texels of margin.
template <class T> __device__ void copy(cudaSurfaceObject_t from, cudaSurfaceObject_t to, T *out) {
    THREAD;
    const int x = id % 16 - 2, y = id / 16 - 2, size = sizeof(T);
    out[3 * id] = surf2Dread<T>(from, x * size, y, cudaBoundaryModeZero);
    out[3 * id + 1] = surf2Dread<T>(from, x * size, y, cudaBoundaryModeClamp);
    out[3 * id + 2] = surf2Dread<T>(from, id % 5 * size, id % 7, cudaBoundaryModeTrap);
    if (y != 0) surf2Dwrite(out[3 * id + 2], to, x * size, y, cudaBoundaryModeZero);
    if (y == -1 && x >= 0 && x < 5) surf2Dwrite(out[3 * id + 2], to, x * size, y, cudaBoundaryModeClamp);
}

#define COPY(type) ENTRY copy_##type(cudaSurfaceObject_t from, cudaSurfaceObject_t to, type *out) { copy(from, to, out); }
COPY(char) COPY(uchar2) COPY(uchar4) COPY(short) COPY(ushort4) COPY(float) COPY(float2) COPY(float4) COPY(ulonglong1)
