// Correct uses of atomics and fences.
#include <hip/hip_runtime.h>

#define AGENT __HIP_MEMORY_SCOPE_AGENT

__global__ void last_block(const int* x, int* partial, unsigned* done, int* total) {
  __shared__ int sum;
  __shared__ bool is_last;
  if (threadIdx.x == 0) sum = 0;
  __syncthreads();
  atomicAdd(&sum, x[blockIdx.x * blockDim.x + threadIdx.x]);
  __syncthreads();
  if (threadIdx.x == 0) {
    partial[blockIdx.x] = sum;
    __threadfence();
    is_last = atomicInc(done, gridDim.x) == gridDim.x - 1;
    __threadfence();
  }
  __syncthreads();
  if (is_last && threadIdx.x < gridDim.x) atomicAdd(total, partial[threadIdx.x]);
}

__global__ void spin_lock(int* lock, int* total) {
  if (threadIdx.x % 64) return;  // lanes of one wave cannot wait for each other
  while (atomicCAS(lock, 0, 1)) {}
  __threadfence();
  *total += blockIdx.x + 1;
  __threadfence();
  atomicExch(lock, 0);
}

// The workgroup that waits starts first.
__global__ void flag(int* data, int* ready, int* out) {
  if (blockIdx.x == gridDim.x - 1) {
    data[threadIdx.x] = 3 * threadIdx.x;
    __syncthreads();
    if (threadIdx.x == 0) __hip_atomic_store(ready, 1, __ATOMIC_RELEASE, AGENT);
  } else {
    while (!__hip_atomic_load(ready, __ATOMIC_ACQUIRE, AGENT)) {}
    out[blockIdx.x * blockDim.x + threadIdx.x] = data[blockDim.x - 1 - threadIdx.x];
  }
}

__device__ void multiply(unsigned* product, unsigned factor) {
  unsigned seen = *product, assumed;
  do {
    assumed = seen;
    seen = atomicCAS(product, assumed, assumed * factor);
  } while (seen != assumed);
}

__global__ void cas_loop(const unsigned* x, unsigned* product) {
  if (threadIdx.x % 16 == 0) multiply(product, x[blockIdx.x * blockDim.x + threadIdx.x]);
}

__global__ void cas_loop_in_lds(const float* x, float* least) {
  __shared__ float own;
  if (threadIdx.x == 0) own = INFINITY;
  __syncthreads();
  atomicMin(&own, x[blockIdx.x * blockDim.x + threadIdx.x]);
  __syncthreads();
  if (threadIdx.x == 0) atomicMin(least, own);
}

__global__ void histogram(const unsigned char* x, int count, unsigned* bins) {
  __shared__ unsigned own[256];
  for (int i = threadIdx.x; i < 256; i += blockDim.x) own[i] = 0;
  __syncthreads();
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) atomicAdd(&own[x[i]], 1);
  __syncthreads();
  for (int i = threadIdx.x; i < 256; i += blockDim.x) atomicAdd(&bins[i], own[i]);
}

__device__ void grid_barrier(unsigned* arrived, unsigned round) {
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    atomicAdd(arrived, 1);
    while (atomicAdd(arrived, 0) < round * gridDim.x) {}
    __threadfence();
  }
  __syncthreads();
}

__global__ void reverse_in_place(int* data, unsigned* arrived) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, last = gridDim.x * blockDim.x - 1;
  data[i] *= 2;
  grid_barrier(arrived, 1);
  int other = data[last - i];
  grid_barrier(arrived, 2);
  data[i] = other;
}
