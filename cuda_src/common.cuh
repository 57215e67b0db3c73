// Goes in front of every kernel file, after a line that defines T as float or double.
// NVRTC has no headers, so nothing may be included. Every parameter is made of 8-byte fields,
// which leaves no padding for the packing in backend/cuda to get wrong.

typedef long long i64;
typedef unsigned long long u64;

#define KERNEL extern "C" __global__ void
#define METHOD __device__ __forceinline__
#define DEVICE static METHOD
#define UNROLLED_FOR(...) _Pragma("unroll") for (__VA_ARGS__)
#define ROLLED_FOR(...) _Pragma("unroll 1") for (__VA_ARGS__)

// A blob has under 2^31 elements, so an index or an offset in it fits in 32 bits.
#define FOR_EACH(i, count)                                                                         \
    ROLLED_FOR (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < (unsigned)(count);         \
                i += gridDim.x * blockDim.x)

// An array that the kernel does not write, so that its loads may pass the stores.
#define ReadOnly const T *__restrict__

DEVICE T infinity() { return (T)__int_as_float(0x7f800000); }
template <class V> DEVICE V least(V a, V b) { return a < b ? a : b; }
template <class V> DEVICE V most(V a, V b) { return a > b ? a : b; }

// An index that is NaN or out of range is clamped; `report` tells the host of it.
DEVICE int clamped(T index, int last) {
    return index > 0 ? (index < last ? least((int)index, last) : last) : 0;
}

// Division of a 31-bit number by a constant, as a multiplication and a shift.
struct Divisor {
    i64 value, multiplier, shift;

    METHOD operator int() const { return value; }
};

// Takes the next digit, in base `by`, off `index`.
DEVICE int take_digit(unsigned &index, const Divisor &by) {
    unsigned quotient = (__umulhi(index, (unsigned)by.multiplier) + index) >> (unsigned)by.shift;
    unsigned digit = index - quotient * (unsigned)by.value;
    index = quotient;
    return digit;
}
