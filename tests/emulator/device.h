// What CUDA C++ has built in, for the host. Goes in front of a kernel file.
// It includes nothing, since <math.h> alone takes longer to compile than a kernel.

struct Dim3 {
    unsigned x, y, z;
};
extern "C" {
extern Dim3 threadIdx, blockIdx, blockDim, gridDim;
void __syncthreads();
int __shfl_xor_sync(unsigned mask, int word, unsigned away);
}

#define MATH(name)                                               \
    inline float name(float x) { return __builtin_##name##f(x); } \
    inline double name(double x) { return __builtin_##name(x); }
MATH(fabs) MATH(sqrt) MATH(floor) MATH(exp) MATH(log) MATH(log1p) MATH(tanh)
inline float pow(float x, float y) { return __builtin_powf(x, y); }
inline double pow(double x, double y) { return __builtin_pow(x, y); }
inline float frexp(float x, int *exponent) { return __builtin_frexpf(x, exponent); }
inline double frexp(double x, int *exponent) { return __builtin_frexp(x, exponent); }
inline float ldexp(float x, int exponent) { return __builtin_ldexpf(x, exponent); }
inline double ldexp(double x, int exponent) { return __builtin_ldexp(x, exponent); }

#define memcpy __builtin_memcpy
#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static  // blocks run one at a time
#define __align__(bytes) alignas(bytes)

inline void __threadfence() {}
template <class V> V atomicAdd(V *place, V more) { return (*place += more) - more; }
inline void atomicMax(int *place, int value) { *place = *place < value ? value : *place; }
inline void atomicOr(unsigned long long *place, unsigned long long bits) { *place |= bits; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline float __int_as_float(int bits) {
    float value;
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

// Each kernel is exported with a call that unpacks its parameters, and with their layout: a size
// for each, negative if it is a pointer or a structure of `pointers`.
template <class P> constexpr auto layout_of(P *) -> decltype(&P::pointers, 0) { return -(int)sizeof(P); }
template <class P> constexpr int layout_of(P **) { return -(int)sizeof(P *); }
constexpr int layout_of(...) { return 0; }

template <class... P> void describe(void (*)(P...), int *sizes) {
    ((*sizes++ = layout_of((P *)0) ? layout_of((P *)0) : (int)sizeof(P)), ...);
}

template <class F> void unpack(F call, void **) { call(); }
template <class First, class... Rest, class F> void unpack(F call, void **parameters) {
    unpack<Rest...>([&](Rest... rest) { call(*(First *)parameters[0], rest...); }, parameters + 1);
}
template <class... P> void invoke(void (*kernel)(P...), void **parameters) { unpack<P...>(kernel, parameters); }

#define EXPORT(name)                                                                   \
    extern "C" void invoke_##name(void **parameters) { invoke(name, parameters); } \
    extern "C" void describe_##name(int *sizes) { describe(name, sizes); }
