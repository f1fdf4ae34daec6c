// CUDA's maths library, which nvcc expands into PTX. Each thread maps a row of two operands to a row of results.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#define ROWS(name, type, ...) \
    extern "C" __global__ void name(const type *in, type *out) { \
        const int row = blockIdx.x * blockDim.x + threadIdx.x; \
        [[maybe_unused]] const type x = in[2 * row], y = in[2 * row + 1], results[] = {__VA_ARGS__}; \
        constexpr int count = sizeof results / sizeof(type); \
        for (int i = 0; i < count; ++i) out[count * row + i] = results[i]; \
    }

ROWS(named_functions, float, expf(x), logf(x), powf(x, y), roundf(x))
// sinf reduces a large angle with a table in global memory and an array in local memory.
ROWS(more_functions, float, sinf(x), log1pf(x), fmodf(x, y), ldexpf(x, int(y)), nextafterf(x, y))
ROWS(double_functions, double, exp(x), cos(x), round(x), log(x))
ROWS(small_types, float, float(__half(x) * __half(y) + __half(y)), float(__nv_bfloat16(x) + __nv_bfloat16(y)),
     float(__nv_bfloat16(x) * __nv_bfloat16(y)), float(__nv_fp8_e4m3(x)), float(hrint(__half(x))))
