// The interface of <hip/hip_bf16.h>, which hiprtc 6.3 lacks. Each operation is done in float, and rounded to nearest.
#pragma once
#include <gfxforge/runtime.h>

#define GFXFORGE_INLINE __device__ inline __attribute__((always_inline))

struct __hip_bfloat16_raw { unsigned short x; };
struct alignas(4) __hip_bfloat162_raw { unsigned short x, y; };

struct __hip_bfloat16 {
  __hip_bfloat16() = default;
  constexpr __hip_bfloat16(__hip_bfloat16_raw raw) : __x(raw.x) {}
  template <class T, std::enable_if_t<__is_arithmetic(T), int> = 0>
  GFXFORGE_INLINE __hip_bfloat16(T value) : __x(__builtin_bit_cast(unsigned short, rounded(value))) {}
  GFXFORGE_INLINE operator float() const { return __builtin_bit_cast(float, (unsigned)__x << 16); }
  constexpr operator __hip_bfloat16_raw() const { return {__x}; }

 private:
  unsigned short __x;

  template <class T> static GFXFORGE_INLINE __bf16 rounded(T value) {
    std::conditional_t<sizeof(T) <= 2 || __is_same(T, float), float, double> wide = value;
    // LLVM would take an integer by way of float instead, and so round it twice.
    if (__is_integral(T) && sizeof(T) > 2 && !__builtin_constant_p(wide)) asm("" : "+v"(wide));
    return (__bf16)wide;
  }
};

struct alignas(4) __hip_bfloat162 {
  __hip_bfloat16 x, y;
  __hip_bfloat162() = default;
  constexpr __hip_bfloat162(__hip_bfloat16 x, __hip_bfloat16 y) : x(x), y(y) {}
  constexpr __hip_bfloat162(__hip_bfloat162_raw raw) : x(__hip_bfloat16_raw{raw.x}), y(__hip_bfloat16_raw{raw.y}) {}
  constexpr operator __hip_bfloat162_raw() const { return {__hip_bfloat16_raw(x).x, __hip_bfloat16_raw(y).x}; }
  GFXFORGE_INLINE operator float2() const { return make_float2(x, y); }
};

#define GFXFORGE_ONE __hip_bfloat16
#define GFXFORGE_TWO __hip_bfloat162

GFXFORGE_INLINE float __bfloat162float(GFXFORGE_ONE a) { return a; }
GFXFORGE_INLINE GFXFORGE_ONE __float2bfloat16(float a) { return a; }
GFXFORGE_INLINE GFXFORGE_ONE __double2bfloat16(double a) { return a; }
GFXFORGE_INLINE float2 __bfloat1622float2(GFXFORGE_TWO a) { return a; }
GFXFORGE_INLINE GFXFORGE_TWO __float22bfloat162_rn(float2 a) { return {a.x, a.y}; }
GFXFORGE_INLINE GFXFORGE_TWO __bfloat162bfloat162(GFXFORGE_ONE a) { return {a, a}; }
GFXFORGE_INLINE GFXFORGE_TWO __halves2bfloat162(GFXFORGE_ONE a, GFXFORGE_ONE b) { return {a, b}; }
GFXFORGE_INLINE GFXFORGE_ONE __low2bfloat16(GFXFORGE_TWO a) { return a.x; }
GFXFORGE_INLINE GFXFORGE_ONE __high2bfloat16(GFXFORGE_TWO a) { return a.y; }
GFXFORGE_INLINE float __low2float(GFXFORGE_TWO a) { return a.x; }
GFXFORGE_INLINE float __high2float(GFXFORGE_TWO a) { return a.y; }
GFXFORGE_INLINE GFXFORGE_TWO __low2bfloat162(GFXFORGE_TWO a) { return {a.x, a.x}; }
GFXFORGE_INLINE GFXFORGE_TWO __high2bfloat162(GFXFORGE_TWO a) { return {a.y, a.y}; }
GFXFORGE_INLINE GFXFORGE_TWO __lowhigh2highlow(GFXFORGE_TWO a) { return {a.y, a.x}; }
GFXFORGE_INLINE GFXFORGE_TWO __lows2bfloat162(GFXFORGE_TWO a, GFXFORGE_TWO b) { return {a.x, b.x}; }
GFXFORGE_INLINE GFXFORGE_TWO __highs2bfloat162(GFXFORGE_TWO a, GFXFORGE_TWO b) { return {a.y, b.y}; }
GFXFORGE_INLINE unsigned short __bfloat16_as_ushort(GFXFORGE_ONE a) { return __hip_bfloat16_raw(a).x; }
GFXFORGE_INLINE short __bfloat16_as_short(GFXFORGE_ONE a) { return __hip_bfloat16_raw(a).x; }
GFXFORGE_INLINE GFXFORGE_ONE __ushort_as_bfloat16(unsigned short a) { return __hip_bfloat16_raw{a}; }
GFXFORGE_INLINE GFXFORGE_ONE __short_as_bfloat16(short a) { return __ushort_as_bfloat16(a); }

#define GFXFORGE_UNARY(one, two, function)                                                  \
  GFXFORGE_INLINE GFXFORGE_ONE one(GFXFORGE_ONE a) { return function(float(a)); }           \
  GFXFORGE_INLINE GFXFORGE_TWO two(GFXFORGE_TWO a) { return {one(a.x), one(a.y)}; }
GFXFORGE_UNARY(__hneg, __hneg2, -) GFXFORGE_UNARY(operator-, operator-, -) GFXFORGE_UNARY(__habs, __habs2, fabsf)
GFXFORGE_UNARY(hceil, h2ceil, ceilf) GFXFORGE_UNARY(hfloor, h2floor, floorf) GFXFORGE_UNARY(hrint, h2rint, rintf)
GFXFORGE_UNARY(htrunc, h2trunc, truncf) GFXFORGE_UNARY(hsin, h2sin, sinf) GFXFORGE_UNARY(hcos, h2cos, cosf)
GFXFORGE_UNARY(hexp, h2exp, expf) GFXFORGE_UNARY(hexp2, h2exp2, exp2f) GFXFORGE_UNARY(hexp10, h2exp10, exp10f)
GFXFORGE_UNARY(hlog, h2log, logf) GFXFORGE_UNARY(hlog2, h2log2, log2f) GFXFORGE_UNARY(hlog10, h2log10, log10f)
GFXFORGE_UNARY(hsqrt, h2sqrt, sqrtf) GFXFORGE_UNARY(hrsqrt, h2rsqrt, rsqrtf) GFXFORGE_UNARY(hrcp, h2rcp, 1.0f /)

#define GFXFORGE_BINARY(name, value)                                                                                 \
  GFXFORGE_INLINE GFXFORGE_ONE name(GFXFORGE_ONE a, GFXFORGE_ONE b) { return value; }                                \
  GFXFORGE_INLINE GFXFORGE_TWO name##2(GFXFORGE_TWO a, GFXFORGE_TWO b) { return {name(a.x, b.x), name(a.y, b.y)}; }
// The operators are templates so that `bf16 + float` converts to float, and is not ambiguous.
#define GFXFORGE_OPERATOR(name, op)                                                                       \
  GFXFORGE_BINARY(name, float(a) op float(b))                                                             \
  template <class T, std::enable_if_t<__is_same(T, GFXFORGE_ONE), int> = 0>                               \
  GFXFORGE_INLINE T operator op(T a, T b) { return name(a, b); }                                          \
  GFXFORGE_INLINE GFXFORGE_TWO operator op(GFXFORGE_TWO a, GFXFORGE_TWO b) { return name##2(a, b); }      \
  GFXFORGE_INLINE GFXFORGE_ONE& operator op##=(GFXFORGE_ONE& a, GFXFORGE_ONE b) { return a = a op b; }    \
  GFXFORGE_INLINE GFXFORGE_TWO& operator op##=(GFXFORGE_TWO& a, GFXFORGE_TWO b) { return a = a op b; }
GFXFORGE_OPERATOR(__hadd, +) GFXFORGE_OPERATOR(__hsub, -) GFXFORGE_OPERATOR(__hmul, *) GFXFORGE_OPERATOR(__hdiv, /)
GFXFORGE_BINARY(__hmax, fmaxf(a, b)) GFXFORGE_BINARY(__hmin, fminf(a, b))
GFXFORGE_INLINE GFXFORGE_TWO __h2div(GFXFORGE_TWO a, GFXFORGE_TWO b) { return a / b; }
GFXFORGE_INLINE GFXFORGE_ONE __hfma(GFXFORGE_ONE a, GFXFORGE_ONE b, GFXFORGE_ONE c) { return fmaf(a, b, c); }
GFXFORGE_INLINE GFXFORGE_TWO __hfma2(GFXFORGE_TWO a, GFXFORGE_TWO b, GFXFORGE_TWO c) {
  return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};
}

#define GFXFORGE_TEST(name, test) GFXFORGE_INLINE bool name(GFXFORGE_ONE a, GFXFORGE_ONE b) { return test; }
GFXFORGE_TEST(__heq, a == b) GFXFORGE_TEST(__hne, a < b || a > b) GFXFORGE_TEST(__hneu, a != b)
GFXFORGE_TEST(__hlt, a < b) GFXFORGE_TEST(__hle, a <= b) GFXFORGE_TEST(__hgt, a > b) GFXFORGE_TEST(__hge, a >= b)
GFXFORGE_INLINE bool __hisnan(GFXFORGE_ONE a) { return isnan(float(a)); }
GFXFORGE_INLINE int __hisinf(GFXFORGE_ONE a) { return isinf(float(a)); }

#define GFXFORGE_SHUFFLE(name, Lane)                                                           \
  GFXFORGE_INLINE GFXFORGE_ONE name(GFXFORGE_ONE a, Lane lane, int width = warpSize) {         \
    return __ushort_as_bfloat16(name(int(__bfloat16_as_ushort(a)), lane, width));              \
  }                                                                                            \
  GFXFORGE_INLINE GFXFORGE_TWO name(GFXFORGE_TWO a, Lane lane, int width = warpSize) {         \
    return __builtin_bit_cast(GFXFORGE_TWO, name(__builtin_bit_cast(int, a), lane, width));    \
  }
GFXFORGE_SHUFFLE(__shfl, int) GFXFORGE_SHUFFLE(__shfl_xor, int)
GFXFORGE_SHUFFLE(__shfl_up, unsigned) GFXFORGE_SHUFFLE(__shfl_down, unsigned)

#undef GFXFORGE_INLINE
#undef GFXFORGE_ONE
#undef GFXFORGE_TWO
#undef GFXFORGE_UNARY
#undef GFXFORGE_BINARY
#undef GFXFORGE_OPERATOR
#undef GFXFORGE_TEST
#undef GFXFORGE_SHUFFLE
