// The two passes of a small temporal upscaler, which show textures, surfaces and a packed parameter block.
// passes.ptx is this file through `nvcc -ptx -arch=sm_80 passes.cu`.

#include <cuda_fp16.h>

// "Inverted" depth grows towards the camera. Motion vectors come at the "render" or the "display" resolution.
struct InputPass {
    cudaTextureObject_t color;   // f16 x 4 in HDR, normalised 8-bit x 4 in LDR
    cudaTextureObject_t depth;   // f32
    cudaTextureObject_t motion;  // f16 x 2
    const float *exposure;
    cudaSurfaceObject_t mapped_color;    // f16 x 4: the tone-mapped colour and its luma
    cudaSurfaceObject_t luma;            // 8-bit
    cudaSurfaceObject_t dilated_depth;   // f32
    cudaSurfaceObject_t dilated_motion;  // f16 x 2, in units of the screen
    int2 render_size, display_size;
    float2 motion_scale;
};

struct OutputPass {
    cudaTextureObject_t mapped_color;
    cudaTextureObject_t dilated_depth;
    cudaTextureObject_t previous_depth;
    cudaTextureObject_t motion;   // the dilated motion, or the display-sized motion vectors
    cudaTextureObject_t history;  // f16 x 4, filtered, with normalised coordinates
    const float *exposure;
    cudaSurfaceObject_t next_history;  // f16 x 4, tone-mapped
    cudaSurfaceObject_t output;        // f16 x 4
    int2 render_size, display_size;
    float2 motion_scale, jitter;
};

constexpr float LARGEST_HALF = 65504.0f;
constexpr float HISTORY_WEIGHT = 0.875f;
constexpr float DEPTH_TOLERANCE = 0.0625f;

template <class F> static __device__ float3 each(F f, float3 a, float3 b) { return {f(a.x, b.x), f(a.y, b.y), f(a.z, b.z)}; }
static __device__ float3 operator+(float3 a, float3 b) { return each([](float x, float y) { return x + y; }, a, b); }
static __device__ float3 operator*(float3 a, float s) { return {a.x * s, a.y * s, a.z * s}; }
static __device__ float3 lower(float3 a, float3 b) { return each([](float x, float y) { return fminf(x, y); }, a, b); }
static __device__ float3 upper(float3 a, float3 b) { return each([](float x, float y) { return fmaxf(x, y); }, a, b); }
static __device__ float3 grey(float level) { return {level, level, level}; }
static __device__ float3 rgb(float4 texel) { return {texel.x, texel.y, texel.z}; }
static __device__ float brightest(float3 c) { return fmaxf(c.x, fmaxf(c.y, c.z)); }
static __device__ float luma(float3 c) { return 0.2126f * c.x + 0.7152f * c.y + 0.0722f * c.z; }

// Also turns a NaN into black.
static __device__ float3 hdr_clamp(float3 c) { return lower(upper(c, grey(0.0f)), grey(LARGEST_HALF)); }
static __device__ float3 tone_map(float3 c) { return c * (1.0f / (1.0f + brightest(c))); }
static __device__ float3 undo_tone_map(float3 c) { return c * (1.0f / fmaxf(1.0f - brightest(c), 1.0f / LARGEST_HALF)); }

template <bool Inverted> __device__ bool nearer(float a, float b) { return Inverted ? a > b : a < b; }
template <class T> __device__ T fetch(cudaTextureObject_t t, int x, int y) { return tex2D<T>(t, x + 0.5f, y + 0.5f); }
static __device__ int2 pixel() { return make_int2(blockIdx.x * blockDim.x + threadIdx.x, blockIdx.y * blockDim.y + threadIdx.y); }

static __device__ unsigned halves(float low, float high) {
    __half2_raw pair = __floats2half2_rn(low, high);
    return pair.x | unsigned(pair.y) << 16;
}

static __device__ void write_color(cudaSurfaceObject_t surface, int2 at, float3 c, float alpha) {
    surf2Dwrite(make_uint2(halves(c.x, c.y), halves(c.z, alpha)), surface, at.x * 8, at.y);
}

template <bool Hdr, bool Inverted, bool DisplayMotion> __device__ void input_pass(const InputPass &p) {
    const int2 at = pixel();
    if (at.x >= p.render_size.x || at.y >= p.render_size.y) return;

    float3 color = rgb(fetch<float4>(p.color, at.x, at.y));
    if (Hdr) color = tone_map(hdr_clamp(color * *p.exposure));
    write_color(p.mapped_color, at, color, luma(color));
    surf2Dwrite<unsigned char>(__float2uint_rn(__saturatef(luma(color)) * 255.0f), p.luma, at.x, at.y);

    // An edge moves with the nearest surface around it.
    int2 nearest = at;
    float depth = fetch<float>(p.depth, at.x, at.y);
    for (int dy = -1; dy <= 1; ++dy)
        for (int dx = -1; dx <= 1; ++dx) {
            const float other = fetch<float>(p.depth, at.x + dx, at.y + dy);
            if (nearer<Inverted>(other, depth)) depth = other, nearest = {at.x + dx, at.y + dy};
        }
    if (DisplayMotion)
        nearest = {nearest.x * p.display_size.x / p.render_size.x, nearest.y * p.display_size.y / p.render_size.y};
    const float2 motion = fetch<float2>(p.motion, nearest.x, nearest.y);
    surf2Dwrite(depth, p.dilated_depth, at.x * 4, at.y);
    surf2Dwrite(halves(motion.x * p.motion_scale.x, motion.y * p.motion_scale.y), p.dilated_motion, at.x * 4, at.y);
}

template <bool Inverted, bool DisplayMotion> __device__ void output_pass(const OutputPass &p) {
    const int2 at = pixel();
    if (at.x >= p.display_size.x || at.y >= p.display_size.y) return;
    const float2 uv = {(at.x + 0.5f) / p.display_size.x, (at.y + 0.5f) / p.display_size.y};
    const float2 source = {uv.x * p.render_size.x - p.jitter.x, uv.y * p.render_size.y - p.jitter.y};
    const int2 centre = {int(floorf(source.x)), int(floorf(source.y))};

    // Resolve this frame from the nine nearest samples, and note the range of colours among them.
    float3 sum = grey(0.0f), low = grey(1.0f), high = grey(0.0f);
    float total = 0.0f;
    for (int dy = -1; dy <= 1; ++dy)
        for (int dx = -1; dx <= 1; ++dx) {
            const float3 sample = rgb(fetch<float4>(p.mapped_color, centre.x + dx, centre.y + dy));
            const float x = centre.x + dx + 0.5f - source.x, y = centre.y + dy + 0.5f - source.y;
            const float falloff = fmaxf(1.0f - 0.4375f * (x * x + y * y), 0.0f), weight = falloff * falloff;
            sum = sum + sample * weight, total += weight;
            low = lower(low, sample), high = upper(high, sample);
        }
    float3 color = sum * (1.0f / total);

    float2 motion = DisplayMotion ? fetch<float2>(p.motion, at.x, at.y) : fetch<float2>(p.motion, centre.x, centre.y);
    if (DisplayMotion) motion = {motion.x * p.motion_scale.x, motion.y * p.motion_scale.y};
    const float2 before = {uv.x + motion.x, uv.y + motion.y};

    // The history is of no use if the point was off the screen, or hidden behind all four depths around it.
    const float4 then = tex2Dgather<float4>(p.previous_depth, before.x * p.render_size.x, before.y * p.render_size.y);
    const float now = fetch<float>(p.dilated_depth, centre.x, centre.y) + (Inverted ? 1 : -1) * DEPTH_TOLERANCE;
    const bool hidden = nearer<Inverted>(then.x, now) && nearer<Inverted>(then.y, now) &&
                        nearer<Inverted>(then.z, now) && nearer<Inverted>(then.w, now);
    const bool reused = !hidden && before.x >= 0.0f && before.x <= 1.0f && before.y >= 0.0f && before.y <= 1.0f;
    if (reused) {
        const float3 history = lower(upper(rgb(tex2D<float4>(p.history, before.x, before.y)), low), high);
        color = history * HISTORY_WEIGHT + color * (1.0f - HISTORY_WEIGHT);
    }
    write_color(p.next_history, at, color, reused);
    write_color(p.output, at, hdr_clamp(undo_tone_map(color) * (1.0f / *p.exposure)), 1.0f);
}

#define ENTRY extern "C" __global__ __launch_bounds__(256) void
#define PASSES(variant, inverted, display) \
    ENTRY texture_input_hdr_##variant(InputPass p) { input_pass<true, inverted, display>(p); } \
    ENTRY texture_input_ldr_##variant(InputPass p) { input_pass<false, inverted, display>(p); } \
    ENTRY texture_output_hdr_##variant(OutputPass p) { output_pass<inverted, display>(p); }

PASSES(inverted_display, true, true)
PASSES(inverted_render, true, false)
PASSES(standard_display, false, true)
PASSES(standard_render, false, false)
