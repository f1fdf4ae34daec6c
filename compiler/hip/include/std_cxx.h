// The parts of <type_traits>, <limits>, <utility> and <algorithm> that kernels use, beyond hiprtc's few traits.
#pragma once
#include <gfxforge/std_c.h>

namespace std {

#define GFXFORGE_VALUE(name) template <class T> inline constexpr bool name##_v = name<T>::value;
#define GFXFORGE_TRAIT(name) template <class T> struct name : bool_constant<__##name(T)> {}; GFXFORGE_VALUE(name)
#define GFXFORGE_TYPE(name, builtin)                             \
  template <class T> struct name { using type = builtin(T); }; \
  template <class T> using name##_t = builtin(T);
GFXFORGE_VALUE(is_arithmetic) GFXFORGE_VALUE(is_floating_point) GFXFORGE_VALUE(is_integral) GFXFORGE_VALUE(is_scalar)
GFXFORGE_VALUE(is_signed)
GFXFORGE_TRAIT(is_array) GFXFORGE_TRAIT(is_class) GFXFORGE_TRAIT(is_const) GFXFORGE_TRAIT(is_empty)
GFXFORGE_TRAIT(is_enum) GFXFORGE_TRAIT(is_pointer) GFXFORGE_TRAIT(is_reference) GFXFORGE_TRAIT(is_standard_layout)
GFXFORGE_TRAIT(is_trivial) GFXFORGE_TRAIT(is_trivially_copyable) GFXFORGE_TRAIT(is_unsigned) GFXFORGE_TRAIT(is_void)
GFXFORGE_TYPE(decay, __decay) GFXFORGE_TYPE(make_signed, __make_signed) GFXFORGE_TYPE(make_unsigned, __make_unsigned)
GFXFORGE_TYPE(remove_const, __remove_const) GFXFORGE_TYPE(remove_cv, __remove_cv)
GFXFORGE_TYPE(remove_cvref, __remove_cvref) GFXFORGE_TYPE(remove_pointer, __remove_pointer)
GFXFORGE_TYPE(remove_reference, __remove_reference_t) GFXFORGE_TYPE(underlying_type, __underlying_type)
#undef GFXFORGE_VALUE
#undef GFXFORGE_TRAIT
#undef GFXFORGE_TYPE

using __hip_internal::conditional;
template <bool B, class T, class F> using conditional_t = typename conditional<B, T, F>::type;
template <bool B, class T = void> using enable_if_t = typename enable_if<B, T>::type;
template <class...> using void_t = void;
template <class A, class B> inline constexpr bool is_same_v = __is_same(A, B);
template <class A, class B> inline constexpr bool is_convertible_v = __is_convertible(A, B);
template <class A, class B> struct is_base_of : bool_constant<__is_base_of(A, B)> {};
template <class A, class B> inline constexpr bool is_base_of_v = __is_base_of(A, B);

template <class T> __device__ T&& declval() noexcept;
template <class T> constexpr remove_reference_t<T>&& move(T&& x) noexcept { return (remove_reference_t<T>&&)x; }
template <class T> constexpr T&& forward(remove_reference_t<T>& x) noexcept { return (T&&)x; }
template <class T> constexpr T&& forward(remove_reference_t<T>&& x) noexcept { return (T&&)x; }
template <class T> constexpr void swap(T& a, T& b) { T first = (T&&)a; a = (T&&)b; b = (T&&)first; }

template <class T, T... I> struct integer_sequence { static constexpr size_t size() { return sizeof...(I); } };
template <size_t... I> using index_sequence = integer_sequence<size_t, I...>;
template <class T, T N> using make_integer_sequence = __make_integer_seq<integer_sequence, T, N>;
template <size_t N> using make_index_sequence = make_integer_sequence<size_t, N>;

template <class T> constexpr const T& min(const T& a, const T& b) { return b < a ? b : a; }
template <class T> constexpr const T& max(const T& a, const T& b) { return a < b ? b : a; }
template <class T> constexpr const T& clamp(const T& x, const T& low, const T& high) {
  return x < low ? low : high < x ? high : x;
}

// A type with no specialisation is an error, where the standard's would give zeros.
template <class T> struct numeric_limits {
  static_assert(__is_integral(T), "numeric_limits is not specialised for this type");
  static constexpr bool is_specialized = true, is_integer = true, is_signed = __is_signed(T);
  static constexpr bool has_infinity = false, has_quiet_NaN = false;
  static constexpr int digits = __is_same(T, bool) ? 1 : 8 * sizeof(T) - is_signed;
  static constexpr T max() noexcept { return T(~0ULL >> (64 - digits)); }
  static constexpr T min() noexcept { return is_signed ? T(-1 - max()) : T(0); }
  static constexpr T lowest() noexcept { return min(); }
  static constexpr T epsilon() noexcept { return 0; }
  static constexpr T infinity() noexcept { return 0; }
  static constexpr T quiet_NaN() noexcept { return 0; }
};
template <class T> struct numeric_limits<const T> : numeric_limits<T> {};

#define GFXFORGE_LIMITS(T, P)                                                           \
  template <> struct numeric_limits<T> {                                                \
    static constexpr bool is_specialized = true, is_integer = false, is_signed = true;  \
    static constexpr bool has_infinity = true, has_quiet_NaN = true;                    \
    static constexpr int digits = __##P##_MANT_DIG__;                                   \
    static constexpr T max() noexcept { return __##P##_MAX__; }                         \
    static constexpr T min() noexcept { return __##P##_MIN__; }                         \
    static constexpr T lowest() noexcept { return -max(); }                             \
    static constexpr T epsilon() noexcept { return __##P##_EPSILON__; }                 \
    static constexpr T denorm_min() noexcept { return __##P##_DENORM_MIN__; }           \
    static constexpr T infinity() noexcept { return __builtin_inff(); }                 \
    static constexpr T quiet_NaN() noexcept { return __builtin_nanf(""); }              \
  };
GFXFORGE_LIMITS(_Float16, FLT16) GFXFORGE_LIMITS(float, FLT) GFXFORGE_LIMITS(double, DBL)
#undef GFXFORGE_LIMITS

}  // namespace std
