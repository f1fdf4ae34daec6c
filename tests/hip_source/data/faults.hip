// Each kernel has one fault. The tests find its lines by their comments.
#include <hip/hip_runtime.h>

__device__ void put(float* to, float value) {
  *to = value;  // overrun
}

__global__ void overrun(const float* source, float* target, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i <= count) put(target + i, source[i % count]);
}

__global__ void lds_race(int* out) {
  __shared__ int tile[128];
  tile[threadIdx.x] = out[threadIdx.x];  // LDS store
  out[threadIdx.x] = tile[127 - threadIdx.x];  // LDS load
}

__global__ void race_in_workgroup(int* data, int* out) {
  data[threadIdx.x] = threadIdx.x + 1;  // store in a workgroup
  out[threadIdx.x] = data[127 - threadIdx.x];  // load in a workgroup
}

__global__ void race_between_workgroups(int* data, int* out) {
  if (threadIdx.x) return;
  if (blockIdx.x == 0) *data = 7;  // store of one workgroup
  __syncthreads();
  if (blockIdx.x == 1) *out = *data;  // load of another
}

__global__ void lost_update(int* total) {
  if (threadIdx.x == 0) *total += blockIdx.x + 1;  // update
}

__global__ void unwritten(float* out, int count) {
  __shared__ float tile[128];
  if (threadIdx.x < count) tile[threadIdx.x] = threadIdx.x;
  __syncthreads();
  float value = tile[127 - threadIdx.x];  // unwritten read
  out[threadIdx.x] = 2 * value;  // unwritten use
}

__global__ void endless(volatile int* flag) {
  while (*flag == 0) {}  // endless
}

__global__ void asserting(const int* values) {
  assert(values[threadIdx.x] >= 0);  // assertion
}

__global__ void printing(const char* word, int lanes) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < lanes) printf("%3d|%-6s|%8.3f|%#llx|%c|%e|%5.2s|%*d|%%\n", i, word, i / 8.0f, 1ULL << i % 64, 'a' + i % 26, -i * 1e100, "xyz", 4, i);
}

__global__ void printing_much(const char* text, int* out) {
  printf("no arguments\n");
  printf("%s %d %d %d %d %d %d %d %d %u %hhd %zu\n", text, 1, 2, 3, 4, 5, 6, 7, -8, -1, 300, sizeof(*out));
}
