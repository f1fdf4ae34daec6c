// A small CUDA program that stands for yours. image_filters.ptx is this file through `nvcc -ptx -arch=sm_80`.

#include <cuda_fp16.h>

#define EACH_PIXEL(i) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)

// The product is also stored, so nvcc leaves a multiply and an add that NVIDIA's assembler may fuse.
extern "C" __global__ void brighten(const float *in, float *scaled, float *out, float gain, int count) {
    EACH_PIXEL(i) {
        scaled[i] = in[i] * gain;
        asm("add.f32 %0, %1, 0f3D4CCCCD;" : "=f"(out[i]) : "f"(scaled[i]));
    }
}

extern "C" __global__ void to_half(const float *in, __half *out, float gain, int count) {
    EACH_PIXEL(i) out[i] = __float2half(fmaf(in[i], gain, 0.05f));
}

// powf starts from an approximate reciprocal, so its launch states a bound.
extern "C" __global__ void gamma_curve(const float *in, float *out, float exponent, int count) {
    EACH_PIXEL(i) out[i] = powf(in[i], exponent);
}
