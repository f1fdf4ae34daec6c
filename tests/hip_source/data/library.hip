// HIP's device library, and the headers that gfxforge adds to it.
#include <hip/hip_bf16.h>
#include <hip/hip_cooperative_groups.h>
#include <hip/hip_fp16.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

using std::numeric_limits;
static_assert(numeric_limits<int8_t>::min() == -128 && numeric_limits<int8_t>::max() == 127);
static_assert(numeric_limits<uint64_t>::max() == 18446744073709551615ULL && numeric_limits<bool>::max());
static_assert(numeric_limits<int64_t>::lowest() == INT64_MIN && numeric_limits<unsigned>::max() == UINT_MAX);
static_assert(numeric_limits<float>::lowest() == -FLT_MAX && numeric_limits<double>::epsilon() == 0x1p-52);
static_assert(std::is_same_v<std::decay_t<const int&>, int> && std::is_unsigned_v<std::make_unsigned_t<long>>);
static_assert(std::clamp(9, 1, 5) == 5 && std::min(2, 3) == 2 && std::make_index_sequence<4>::size() == 4);
static_assert(sizeof(__hip_bfloat162) == 4 && std::is_trivially_copyable_v<__hip_bfloat162>);

__device__ const double CONSTANTS[] = {M_E,    M_LOG2E, M_LOG10E, M_LN2,      M_LN10,  M_PI,     M_PI_2,
                                       M_PI_4, M_1_PI,  M_2_PI,   M_2_SQRTPI, M_SQRT2, M_SQRT1_2};

__global__ void constants(double* out) { out[threadIdx.x] = CONSTANTS[threadIdx.x]; }

template <class T>
__device__ void evaluate(T x, T* out) {
  T results[] = {std::sin(x), std::cos(x), std::log(std::abs(x)), std::sqrt(std::abs(x)), std::atan(x), 3 / x};
  for (int row = 0; row < 6; ++row) out[row * blockDim.x + threadIdx.x] = results[row];
}

__global__ void math_float32(const float* x, float* out) { evaluate(x[threadIdx.x], out); }
__global__ void math_float64(const double* x, double* out) { evaluate(x[threadIdx.x], out); }

template <class One, class Two>
__device__ void arithmetic(const float* x, One* out) {
  One a = x[threadIdx.x], b = __shfl_xor(a, 1);
  Two fused = __hfma2(Two(a, b), Two(b, b), Two(a, a));
  One results[] = {a, a + b, a - b, a * b, -a, __hmax(a, b), One(float(a < b)), fused.x, fused.y};
  for (int row = 0; row < 9; ++row) out[row * blockDim.x + threadIdx.x] = results[row];
}

__global__ void arithmetic_float16(const float* x, __half* out) { arithmetic<__half, __half2>(x, out); }
__global__ void arithmetic_bfloat16(const float* x, __hip_bfloat16* out) {
  arithmetic<__hip_bfloat16, __hip_bfloat162>(x, out);
}

__global__ void round_once(const double* x, const int* n, __hip_bfloat16* out) {
  out[0] = *x;
  out[1] = *n;
}

__global__ void tiles(int* x) {
  auto tile = cooperative_groups::tiled_partition<16>(cooperative_groups::this_thread_block());
  x[threadIdx.x] = __shfl_xor_sync(~0ULL, tile.shfl(x[threadIdx.x], 3), 16);
}
