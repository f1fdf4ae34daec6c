// What device code takes from C's headers. The functions themselves are hiprtc's.
#pragma once

typedef __hip_int8_t int8_t;
typedef __hip_int16_t int16_t;
typedef __hip_uint8_t uint8_t;
typedef __hip_uint16_t uint16_t;
typedef __INTPTR_TYPE__ intptr_t;
typedef __UINTPTR_TYPE__ uintptr_t;

#define NULL __null
#define offsetof(type, member) __builtin_offsetof(type, member)

#define CHAR_BIT __CHAR_BIT__
#define SCHAR_MAX __SCHAR_MAX__
#define SCHAR_MIN (-SCHAR_MAX - 1)
#define UCHAR_MAX (SCHAR_MAX * 2 + 1)
#define CHAR_MAX SCHAR_MAX
#define CHAR_MIN SCHAR_MIN
#define SHRT_MAX __SHRT_MAX__
#define SHRT_MIN (-SHRT_MAX - 1)
#define USHRT_MAX (SHRT_MAX * 2 + 1)
#define INT_MAX __INT_MAX__
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX (INT_MAX * 2U + 1)
#define LONG_MAX __LONG_MAX__
#define LONG_MIN (-LONG_MAX - 1)
#define ULONG_MAX (LONG_MAX * 2UL + 1)
#define LLONG_MAX __LONG_LONG_MAX__
#define LLONG_MIN (-LLONG_MAX - 1)
#define ULLONG_MAX (LLONG_MAX * 2ULL + 1)
#define SIZE_MAX __SIZE_MAX__
#define INT8_MAX __INT8_MAX__
#define INT8_MIN (-INT8_MAX - 1)
#define UINT8_MAX __UINT8_MAX__
#define INT16_MAX __INT16_MAX__
#define INT16_MIN (-INT16_MAX - 1)
#define UINT16_MAX __UINT16_MAX__
#define INT32_MAX __INT32_MAX__
#define INT32_MIN (-INT32_MAX - 1)
#define UINT32_MAX __UINT32_MAX__
#define INT64_MAX __INT64_MAX__
#define INT64_MIN (-INT64_MAX - 1)
#define UINT64_MAX __UINT64_MAX__
#define INT64_C(value) value##LL
#define UINT32_C(value) value##U
#define UINT64_C(value) value##ULL

#define FLT_MIN __FLT_MIN__
#define FLT_MAX __FLT_MAX__
#define FLT_EPSILON __FLT_EPSILON__
#define FLT_MANT_DIG __FLT_MANT_DIG__
#define FLT_MIN_EXP __FLT_MIN_EXP__
#define FLT_MAX_EXP __FLT_MAX_EXP__
#define DBL_MIN __DBL_MIN__
#define DBL_MAX __DBL_MAX__
#define DBL_EPSILON __DBL_EPSILON__
#define DBL_MANT_DIG __DBL_MANT_DIG__
#define DBL_MIN_EXP __DBL_MIN_EXP__
#define DBL_MAX_EXP __DBL_MAX_EXP__
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define HUGE_VAL __builtin_huge_val()
#define HUGE_VALF __builtin_huge_valf()

#define M_E 2.71828182845904523536
#define M_LOG2E 1.44269504088896340736
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440

namespace std {
using nullptr_t = decltype(nullptr);
using ::int8_t, ::int16_t, ::uint8_t, ::uint16_t, ::intptr_t, ::uintptr_t;
using ::abs, ::acos, ::acosh, ::asin, ::asinh, ::atan, ::atan2, ::atanh, ::cbrt, ::ceil, ::copysign, ::cos, ::cosh,
    ::erf, ::erfc, ::exp, ::exp2, ::expm1, ::fabs, ::fdim, ::floor, ::fma, ::fmax, ::fmin, ::fmod, ::frexp, ::hypot,
    ::ilogb, ::ldexp, ::lgamma, ::llrint, ::llround, ::log, ::log10, ::log1p, ::log2, ::logb, ::lrint, ::lround, ::modf,
    ::nan, ::nearbyint, ::nextafter, ::pow, ::remainder, ::remquo, ::rint, ::round, ::scalbln, ::scalbn, ::sin, ::sinh,
    ::sqrt, ::tan, ::tanh, ::tgamma, ::trunc, ::acosf, ::acoshf, ::asinf, ::asinhf, ::atanf, ::atan2f, ::atanhf,
    ::cbrtf, ::ceilf, ::copysignf, ::cosf, ::coshf, ::erff, ::erfcf, ::expf, ::exp2f, ::expm1f, ::fabsf, ::fdimf,
    ::floorf, ::fmaf, ::fmaxf, ::fminf, ::fmodf, ::frexpf, ::hypotf, ::ilogbf, ::ldexpf, ::lgammaf, ::llrintf,
    ::llroundf, ::logf, ::log10f, ::log1pf, ::log2f, ::logbf, ::lrintf, ::lroundf, ::modff, ::nanf, ::nearbyintf,
    ::nextafterf, ::powf, ::remainderf, ::remquof, ::rintf, ::roundf, ::scalblnf, ::scalbnf, ::sinf, ::sinhf, ::sqrtf,
    ::tanf, ::tanhf, ::tgammaf, ::truncf, ::isfinite, ::isinf, ::isnan, ::isnormal, ::signbit, ::labs, ::llabs,
    ::memcpy, ::memset, ::printf;
}  // namespace std
