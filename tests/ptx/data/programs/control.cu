// Calls and branches.

#define ENTRY extern "C" __global__ void
#define THREAD const unsigned id = blockIdx.x * blockDim.x + threadIdx.x, x = in[id]

struct Range { float low; short steps; double high; };

__noinline__ __device__ Range widen(Range range, signed char by, bool both) {
    return {both ? range.low - by : range.low, short(range.steps + by), range.high + by};
}
__noinline__ __device__ unsigned char narrow(long long value) { return value >> 5; }
__noinline__ __device__ unsigned leave_if(bool condition, unsigned value) {
    if (condition) asm volatile("exit;");
    return value + 1;
}

ENTRY calls(const unsigned *in, unsigned *out) {
    THREAD;
    const Range range = widen(widen({float(x & 255), short(x), x * 0.25}, x >> 8, x & 1), -3, true);
    out[4 * id] = __float_as_uint(range.low) + range.steps;
    out[4 * id + 1] = narrow(range.high);
    out[4 * id + 2] = leave_if(x % 3 == 0, x);
    out[4 * id + 3] = 7;
}

__noinline__ __device__ unsigned fibonacci(unsigned n) { return n < 2 ? n : fibonacci(n - 1) + 2 * fibonacci(n - 2); }

ENTRY recursion(const unsigned *in, unsigned *out) {
    THREAD;
    out[id] = fibonacci(x % 6);
}

struct Shape { virtual __device__ unsigned area(unsigned side) const = 0; };
struct Square : Shape { __device__ unsigned area(unsigned side) const override { return side * side; } };
struct Strip : Shape {
    unsigned width;
    __device__ unsigned area(unsigned side) const override { return side * width; }
};
__device__ unsigned twice(unsigned x) { return 2 * x; }
__device__ unsigned reversed(unsigned x) { return __brev(x); }
__device__ unsigned (*operations[2])(unsigned) = {twice, reversed};
__noinline__ __device__ unsigned area_of(const Shape *shape, unsigned side) { return shape->area(side); }

ENTRY indirect_calls(const unsigned *in, unsigned *out) {
    THREAD;
    Square square;
    Strip strip;
    strip.width = x >> 20;
    out[2 * id] = area_of(x & 1 ? static_cast<Shape *>(&square) : &strip, x & 0xfff);
    out[2 * id + 1] = operations[x >> 1 & 1](x);
}

ENTRY branches(const unsigned *in, unsigned *out) {
    THREAD;
    unsigned value = x, steps = 0;
    if (x & 16) goto middle;  // a loop with two ways in
    while (value % 7 && steps < 9) {
        value = value * 5 + in[value % 64];
    middle:
        value ^= value >> 3, ++steps;
    }
    out[4 * id] = value + steps;
    asm("{ .reg .u32 which; rem.u32 which, %0, 3;\n"
        "table: .branchtargets zero, one, two; brx.idx which, table;\n"
        "zero: add.u32 %0, %0, 5; bra done;\n"
        "one: { .reg .u32 which; mov.u32 which, 3; mul.lo.u32 %0, %0, which; }\n"
        "two: xor.b32 %0, %0, which; done: }" : "+r"(value));
    out[4 * id + 1] = value;
    const unsigned members = __ballot_sync(~0u, x & 2);
    if (x & 2) out[4 * id + 2] = __shfl_sync(members, x, __ffs(members) - 1);
    if (threadIdx.x >= 96) return;
    __syncthreads();
    out[4 * id + 3] = 1;
}
