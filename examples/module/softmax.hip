// The softmax of each row, with one workgroup for a row.
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>

// Combines one value from each thread, and gives the result to all of them.
template <class Combine>
__device__ float reduce(float value, Combine combine) {
  __shared__ float of_wave[32];
  for (int step = warpSize / 2; step > 0; step /= 2) value = combine(value, __shfl_xor(value, step));
  if (threadIdx.x % warpSize == 0) of_wave[threadIdx.x / warpSize] = value;
  __syncthreads();
  value = of_wave[0];
  for (int wave = 1; wave < blockDim.x / warpSize; ++wave) value = combine(value, of_wave[wave]);
  return value;
}

template <class T>
__global__ void softmax(const T* x, T* y, int width) {
  x += size_t(blockIdx.x) * width;
  y += size_t(blockIdx.x) * width;
  float row_max = -INFINITY, row_sum = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) row_max = fmaxf(row_max, x[i]);
  row_max = reduce(row_max, [](float a, float b) { return fmaxf(a, b); });
  for (int i = threadIdx.x; i < width; i += blockDim.x) row_sum += expf(float(x[i]) - row_max);
  row_sum = reduce(row_sum, [](float a, float b) { return a + b; });
  for (int i = threadIdx.x; i < width; i += blockDim.x) y[i] = expf(float(x[i]) - row_max) / row_sum;
}
