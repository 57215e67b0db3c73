/* Vectors of VECTOR_BYTES, through the extensions that GCC and Clang share. */
#ifndef PYCAFFE_LITE_VECTOR_H
#define PYCAFFE_LITE_VECTOR_H

#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#ifndef UNROLL
#define UNROLL _Pragma("GCC unroll 16")
#endif
#define JOIN_(a, b) a##_##b
#define JOIN(a, b) JOIN_(a, b)
#define QUOTE_(a) #a
#define QUOTE(a) QUOTE_(a)

#define LANES (VECTOR_BYTES / 4)
/* A register tile is TILE_ROWS x TILE_VECTORS sums. The planners read both from the kernels. */
enum { TILE_ROWS = 6 };

typedef float Floats __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t Ints __attribute__((vector_size(VECTOR_BYTES)));
typedef double Doubles __attribute__((vector_size(VECTOR_BYTES)));
typedef float Quad __attribute__((vector_size(16)));
typedef int32_t QuadInts __attribute__((vector_size(16)));

/* The same vectors at any address. */
typedef Floats LooseFloats __attribute__((aligned(4), may_alias));
typedef Quad LooseQuad __attribute__((aligned(4), may_alias));

#if LANES == 4
#define EACH_LANE(f) f(0), f(1), f(2), f(3)
#elif LANES == 8
#define EACH_LANE(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
#else
#define EACH_LANE(f) \
    f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7), f(8), f(9), f(10), f(11), f(12), f(13), f(14), f(15)
#endif

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#define SHUFFLE_QUAD SHUFFLE
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (Ints){__VA_ARGS__})
#define SHUFFLE_QUAD(a, b, ...) __builtin_shuffle(a, b, (QuadInts){__VA_ARGS__})
#endif

/* total += a * b, with all three in registers and `total` staying in its own. Left to itself, GCC
   loads an operand again for each product and moves the totals about, until it spills. */
#if (defined(__AVX512F__) && VECTOR_BYTES == 64) || (defined(__FMA__) && VECTOR_BYTES == 32)
#define MULTIPLY_ADD(total, a, b) __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(total) : "v"(a), "v"(b))
#else
#define MULTIPLY_ADD(total, a, b) ((total) += (a) * (b))
#endif

/* Hides how a pointer was made, so that the compiler does not make it again inside a loop. */
#define OPAQUE(pointer) __asm__("" : "+r"(pointer))

#define LANE_ITSELF(i) i
#define LANE_EVEN(i) 2 * i
#define LANE_ZIP_LOW(i) i / 2 + i % 2 * LANES
#define LANE_ZIP_HIGH(i) LANES / 2 + i / 2 + i % 2 * LANES

INLINE int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* Room for a spill, in an odd number of cache lines. */
INLINE int64_t padded_pitch(int64_t floats) { return (ceil_div(floats + LANES - 1, 16) | 1) * 16; }

INLINE Floats load(const float *from) { return *(const LooseFloats *)from; }
INLINE void store(float *to, Floats value) { *(LooseFloats *)to = value; }
INLINE Floats splat(float value) { return value - (Floats){0}; }
INLINE Ints lane_numbers(void) { return (Ints){EACH_LANE(LANE_ITSELF)}; }

INLINE Floats choose(Ints mask, Floats yes, Floats no) {
    return (Floats)((mask & (Ints)yes) | (~mask & (Ints)no));
}

/* A NaN in `value` is kept, and one in `bound` passed over. */
#if defined(__AVX__) && VECTOR_BYTES == 32
INLINE Floats at_least(Floats value, Floats bound) { return __builtin_ia32_maxps256(bound, value); }
INLINE Floats at_most(Floats value, Floats bound) { return __builtin_ia32_minps256(bound, value); }
#else
INLINE Floats at_least(Floats value, Floats bound) { return choose(bound > value, bound, value); }
INLINE Floats at_most(Floats value, Floats bound) { return choose(bound < value, bound, value); }
#endif

/* Stores the first `count` lanes, fewer than all. */
INLINE void store_first(float *to, Floats value, int64_t count) {
#if defined(__AVX__) && VECTOR_BYTES == 32 /* in registers: a detour through memory would stall */
    Quad part = {value[0], value[1], value[2], value[3]};
    if (count & 4) *(LooseQuad *)to = part, part = (Quad){value[4], value[5], value[6], value[7]}, to += 4;
    if (count & 2) to[0] = part[0], to[1] = part[1], part = SHUFFLE_QUAD(part, part, 2, 3, 2, 3), to += 2;
    if (count & 1) to[0] = part[0];
#else
    const float *from = (const float *)&value;
    UNROLL for (int piece = LANES / 2; piece; piece /= 2) {
        if (!(count & piece)) continue;
        memcpy(to, from, piece * sizeof(float));
        to += piece;
        from += piece;
    }
#endif
}

/* Stores `count` lanes, or all. */
INLINE void store_lanes(float *to, Floats value, int64_t count) {
    if (__builtin_expect(count >= LANES, 1))
        store(to, value);
    else if (count > 0)
        store_first(to, value, count);
}

INLINE void store_before(float *to, Floats value, const float *limit) { store_lanes(to, value, limit - to); }

/* Adds `parts` arrays that follow each other to `total`, in order. */
INLINE void add_parts(float *restrict total, const float *restrict partials, int64_t parts, int64_t size) {
    for (int64_t part = 0; part < parts; part++, partials += size)
        for (int64_t i = 0; i < size; i++) total[i] += partials[i];
}

INLINE Quad fold_to_quad(Floats value) {
    union { Floats whole; Quad quads[LANES / 4]; } parts = {value};
    Quad sum = parts.quads[0];
    UNROLL for (int i = 1; i < LANES / 4; i++) sum += parts.quads[i];
    return sum;
}

/* The sum of the lanes of each of four vectors. */
INLINE Quad sum_each(Floats a, Floats b, Floats c, Floats d) {
    Quad p = fold_to_quad(a), q = fold_to_quad(b), r = fold_to_quad(c), s = fold_to_quad(d);
    Quad pq = SHUFFLE_QUAD(p, q, 0, 4, 1, 5) + SHUFFLE_QUAD(p, q, 2, 6, 3, 7);
    Quad rs = SHUFFLE_QUAD(r, s, 0, 4, 1, 5) + SHUFFLE_QUAD(r, s, 2, 6, 3, 7);
    return SHUFFLE_QUAD(pq, rs, 0, 1, 4, 5) + SHUFFLE_QUAD(pq, rs, 2, 3, 6, 7);
}

#endif
