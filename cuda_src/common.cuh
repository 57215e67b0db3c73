// Goes in front of every kernel file, after a line that defines T as float or double.
// NVRTC has no headers, so nothing may be included. Every parameter is made of 8-byte fields,
// which leaves no padding for the packing in backend/cuda to get wrong.

typedef long long i64;
typedef unsigned long long u64;

#define KERNEL extern "C" __global__ void
#define DEVICE static __device__ __forceinline__

// A blob has under 2^31 elements, so an index or an offset in it fits in 32 bits.
#define FOR_EACH(i, count)                                                   \
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < (count); \
         i += gridDim.x * blockDim.x)

enum { MAX_THREADS = 256, MAX_AXES = 32 };

DEVICE T infinity() { return (T)__int_as_float(0x7f800000); }
DEVICE i64 least(i64 a, i64 b) { return a < b ? a : b; }
DEVICE i64 most(i64 a, i64 b) { return a > b ? a : b; }

// Division of a 31-bit number by a constant, as a multiplication and a shift.
struct Divisor {
    i64 value, multiplier, shift;
};

// Takes the next digit, in base `by`, off `index`.
DEVICE unsigned take_digit(unsigned &index, const Divisor &by) {
    unsigned quotient = (__umulhi(index, (unsigned)by.multiplier) + index) >> (unsigned)by.shift;
    unsigned digit = index - quotient * (unsigned)by.value;
    index = quotient;
    return digit;
}

template <class V> DEVICE V fold(bool is_max, V total, V value) {
    return is_max ? (total < value ? value : total) : total + value;
}

// Folds the values of `lanes` threads (a power of two) that lie `step` apart, in a fixed order.
// Every thread of the block must call it; the result is valid in lane 0.
template <class V>
DEVICE V fold_lanes(bool is_max, V value, unsigned lane, unsigned lanes, unsigned step) {
    __shared__ V values[MAX_THREADS];
    for (unsigned half = lanes / 2; half; half /= 2) {
        if (lane >= half && lane < 2 * half) values[threadIdx.x] = value;
        __syncthreads();
        if (lane < half) value = fold(is_max, value, values[threadIdx.x + half * step]);
    }
    if (lanes > 1) __syncthreads();  // the next call writes the same slots
    return value;
}
