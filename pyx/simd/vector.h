/* Vectors of VECTOR_BYTES, through the extensions that GCC and Clang share. */
#ifndef PYCAFFE_LITE_VECTOR_H
#define PYCAFFE_LITE_VECTOR_H

#include <stdint.h>
#include <string.h>
#ifdef __AVX__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define INLINE static inline __attribute__((always_inline))
#ifndef UNROLL
#define UNROLL _Pragma("GCC unroll 20")
#endif
#define UNROLLED_FOR(...) UNROLL for (__VA_ARGS__)
#define NOINLINE static __attribute__((noinline))
#define JOIN_(a, b) a##_##b
#define JOIN(a, b) JOIN_(a, b)
#define QUOTE_(a) #a
#define QUOTE(a) QUOTE_(a)

#define LANES (VECTOR_BYTES / 4)
#if defined(__AVX512F__) && VECTOR_BYTES == 64
#define IS_AVX512 1
#elif defined(__FMA__) && VECTOR_BYTES == 32
#define IS_AVX2 1
#elif defined(__aarch64__) && VECTOR_BYTES == 16 && TILE_VECTORS == 4
#define IS_NEON 1
#endif
/* A register tile is TILE_ROWS x TILE_VECTORS sums. NEON keeps its operands in as many registers. */
#define TILE_ROWS (LANES == 4 && TILE_VECTORS == 4 ? 4 : 6)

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
   loads an operand again for each product and moves the totals about, until it spills; and on ARM,
   Clang hoists the loads until it does. */
#if IS_AVX512 || IS_AVX2
#define MULTIPLY_ADD(total, a, b) __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(total) : "v"(a), "v"(b))
#elif IS_NEON
#define MULTIPLY_ADD(total, a, b) __asm__ volatile("fmla %0.4s, %1.4s, %2.4s" : "+w"(total) : "w"(a), "w"(b))
#else
#define MULTIPLY_ADD(total, a, b) ((total) += (a) * (b))
#endif

#if IS_NEON
#define IN_LANE(instruction, total, a, b) __asm__ volatile(instruction : "+w"(total) : "w"(a), "w"(b))
#define BY_LANE(instruction, total, a, b, lane) \
    switch (lane) { \
        case 0: IN_LANE(instruction "[0]", total, a, b); break; \
        case 1: IN_LANE(instruction "[1]", total, a, b); break; \
        case 2: IN_LANE(instruction "[2]", total, a, b); break; \
        default: IN_LANE(instruction "[3]", total, a, b); \
    }

/* total + a * b[lane], which spares the broadcast. */
INLINE Floats with_lane(Floats total, Floats a, Floats b, const int lane) {
    BY_LANE("fmla %0.4s, %1.4s, %2.s", total, a, b, lane);
    return total;
}
#endif

/* For the operand that changes fastest, where a tile needs 15 of AVX2's 16 registers. If that one
   wanders among them, GCC finds none that is free all through the loop, and spills totals. */
INLINE Floats in_last_register(Floats value) {
#if IS_AVX2 && !defined(__clang__)
    register Floats held __asm__("xmm15") = value;
    __asm__ volatile("" : "+v"(held));
    value = held;
#endif
    return value;
}

/* MULTIPLY_ADD for 32-bit integers, to each of which come two products of 16-bit ones. Only for x86. */
INLINE Floats with_pairs(Floats total, Ints a, Floats b, const int has_vnni) {
#if IS_AVX512 || IS_AVX2
    Ints products;
    if (!has_vnni)
        __asm__ volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(total), "=&v"(products) : "v"(a), "v"(b));
    else if (VECTOR_BYTES == 32)
        __asm__ volatile("%{vex%} vpdpwssd %2, %1, %0" : "+x"(total) : "x"(a), "x"(b));
    else
        __asm__ volatile("vpdpwssd %2, %1, %0" : "+v"(total) : "v"(a), "v"(b));
#endif
    return total;
}

/* Hides how a pointer was made, so that the compiler does not make it again inside a loop. */
#define OPAQUE(pointer) __asm__("" : "+r"(pointer))

#define LANE_ITSELF(i) i
#define LANE_EVEN(i) 2 * i
#define LANE_ZIP_LOW(i) i / 2 + i % 2 * LANES
#define LANE_ZIP_HIGH(i) LANES / 2 + i / 2 + i % 2 * LANES

INLINE int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
INLINE int64_t round_up(int64_t size, int64_t unit) { return ceil_div(size, unit) * unit; }
/* The block that cuts `size` into the fewest, most equal pieces of about `limit` at most. */
INLINE int64_t even_block(int64_t size, int64_t limit, int64_t unit) {
    return min64(size, round_up(ceil_div(size, ceil_div(size, max64(limit, 1))), unit));
}
INLINE int is_within(int64_t index, int64_t size) { return (uint64_t)index < (uint64_t)size; }

/* Room for a spill, in an odd number of cache lines. */
INLINE int64_t padded_stride(int64_t floats) { return (ceil_div(floats + LANES - 1, 16) | 1) * 16; }

INLINE Floats load(const float *from) { return *(const LooseFloats *)from; }
INLINE void store(float *to, Floats value) { *(LooseFloats *)to = value; }
INLINE Floats splat(float value) { return value - (Floats){0}; }
INLINE Ints lane_numbers(void) { return (Ints){EACH_LANE(LANE_ITSELF)}; }

/* Every float, or every other one. */
INLINE Floats load_strided(const float *from, const int stride) {
    if (stride == 1) return load(from);
#if IS_AVX2 /* the compiler's own choice crosses the vector's halves twice */
    const __m256 pairs = _mm256_shuffle_ps(load(from), load(from + LANES), 0x88);
    return (Floats)_mm256_permute4x64_pd((__m256d)pairs, 0xd8);
#else
    return SHUFFLE(load(from), load(from + LANES), EACH_LANE(LANE_EVEN));
#endif
}

INLINE Floats choose(Ints mask, Floats yes, Floats no) {
    return (Floats)((mask & (Ints)yes) | (~mask & (Ints)no));
}

/* A NaN in `value` is kept, and one in `bound` passed over. */
#if IS_AVX512
INLINE Floats at_least(Floats value, Floats bound) { return _mm512_max_ps(bound, value); }
INLINE Floats at_most(Floats value, Floats bound) { return _mm512_min_ps(bound, value); }
#elif IS_AVX2
INLINE Floats at_least(Floats value, Floats bound) { return _mm256_max_ps(bound, value); }
INLINE Floats at_most(Floats value, Floats bound) { return _mm256_min_ps(bound, value); }
#else
INLINE Floats at_least(Floats value, Floats bound) { return choose(bound > value, bound, value); }
INLINE Floats at_most(Floats value, Floats bound) { return choose(bound < value, bound, value); }
#endif

/* The same for a limit that is never NaN, which saves NEON an instruction. */
#if IS_NEON
INLINE Floats raised_to(Floats value, Floats limit) { return vmaxq_f32(value, limit); }
INLINE Floats lowered_to(Floats value, Floats limit) { return vminq_f32(value, limit); }
#else
#define raised_to at_least
#define lowered_to at_most
#endif

/* Stores the first `count` lanes, fewer than all. */
INLINE void store_first(float *to, Floats value, int64_t count) {
#if IS_AVX512
    _mm512_mask_storeu_ps(to, (1u << count) - 1, value);
#elif IS_AVX2 /* in registers: a detour through memory would stall, and a masked store is slow */
    Quad part = {value[0], value[1], value[2], value[3]};
    if (count & 4) {
        *(LooseQuad *)to = part;
        part = (Quad){value[4], value[5], value[6], value[7]};
        to += 4;
    }
    if (count & 2) {
        to[0] = part[0];
        to[1] = part[1];
        part = SHUFFLE_QUAD(part, part, 2, 3, 2, 3);
        to += 2;
    }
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

/* Whole vectors, so the last may spill past `count`. */
INLINE void copy_run(float *to, const float *from, int64_t count) {
    int64_t i = 0;
    do store(to + i, load(from + i));
    while ((i += LANES) < count);
}

INLINE Floats first_lanes(Floats value, int64_t count) {
    return (Floats)((Ints)value & (lane_numbers() < (int32_t)count));
}

/* Magnitudes are compared by their bits, as integers, among which a NaN is the largest. */
INLINE Ints larger_magnitude(Ints peaks, Floats values) {
    const Ints sizes = (Ints)values & 0x7fffffff;
#if IS_AVX512
    return (Ints)_mm512_max_epi32((__m512i)peaks, (__m512i)sizes);
#elif IS_AVX2
    return (Ints)_mm256_max_epi32((__m256i)peaks, (__m256i)sizes);
#else
    return (Ints)choose(sizes > peaks, (Floats)sizes, (Floats)peaks);
#endif
}

INLINE Ints with_run(Ints peaks, const float *run, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) peaks = larger_magnitude(peaks, load(run + i));
    return i < count ? larger_magnitude(peaks, first_lanes(load(run + i), count - i)) : peaks;
}

INLINE int32_t largest_lane(Ints values) {
#if IS_AVX512
    return _mm512_reduce_max_epi32((__m512i)values);
#elif IS_NEON
    return vmaxvq_s32(values);
#else
    int32_t largest = values[0];
    for (int lane = 1; lane < LANES; lane++) largest = values[lane] > largest ? values[lane] : largest;
    return largest;
#endif
}

INLINE float magnitude_of(int32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* A vector of quads that lie `step` floats apart. */
INLINE Floats load_quads(const float *from, int64_t step) {
#if IS_AVX512
    __m512 quads = _mm512_castps128_ps512(_mm_loadu_ps(from));
    quads = _mm512_mask_broadcast_f32x4(quads, 0x00f0, _mm_loadu_ps(from + step));
    quads = _mm512_mask_broadcast_f32x4(quads, 0x0f00, _mm_loadu_ps(from + 2 * step));
    return _mm512_mask_broadcast_f32x4(quads, 0xf000, _mm_loadu_ps(from + 3 * step));
#elif IS_AVX2
    const __m256 low = _mm256_castps128_ps256(_mm_loadu_ps(from));
    return _mm256_insertf128_ps(low, _mm_loadu_ps(from + step), 1);
#else
    Floats quads;
    UNROLLED_FOR(int i = 0; i < LANES / 4; i++) memcpy((Quad *)&quads + i, from + i * step, 16);
    return quads;
#endif
}

INLINE Quad fold_to_quad(Floats value) {
    union { Floats whole; Quad quads[LANES / 4]; } parts = {value};
    Quad sum = parts.quads[0];
    UNROLL for (int i = 1; i < LANES / 4; i++) sum += parts.quads[i];
    return sum;
}

INLINE float sum_of_lanes(Floats values) {
    const Quad parts = fold_to_quad(values);
    return (parts[0] + parts[1]) + (parts[2] + parts[3]);
}

/* The sum of the lanes of each of four vectors. */
INLINE Quad sum_each(Floats a, Floats b, Floats c, Floats d) {
    Quad p = fold_to_quad(a), q = fold_to_quad(b), r = fold_to_quad(c), s = fold_to_quad(d);
    Quad pq = SHUFFLE_QUAD(p, q, 0, 4, 1, 5) + SHUFFLE_QUAD(p, q, 2, 6, 3, 7);
    Quad rs = SHUFFLE_QUAD(r, s, 0, 4, 1, 5) + SHUFFLE_QUAD(r, s, 2, 6, 3, 7);
    return SHUFFLE_QUAD(pq, rs, 0, 1, 4, 5) + SHUFFLE_QUAD(pq, rs, 2, 3, 6, 7);
}

#endif
