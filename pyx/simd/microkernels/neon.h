/* NEON's inner loop. One load takes eight steps of a row's depth, and each product takes its step
   from a lane of those.

   Layout: as in panel.h. A step is a float, or for int8.c four bytes.
   Loops: eight steps at a time; then the panel's vectors, in fours; then the rows. The 32 registers
   hold 16 totals, two vectors of each row, and two fours of the panel. Every load comes some
   products before its use, for the cores that run in order. So the last ones run past the depth. */
#ifndef PYCAFFE_LITE_MICROKERNELS_NEON_H
#define PYCAFFE_LITE_MICROKERNELS_NEON_H

#include "../vector.h"

enum { LANE_STEPS = 2 * LANES };

/* total + filters * values[lane], where each lane gains the sum of four products of bytes. */
INLINE Floats with_byte_lane(Floats total, Floats filters, Floats values, const int lane) {
#ifndef LACKS_I8MM
    BY_LANE(".arch_extension dotprod\nsdot %0.4s, %1.16b, %2.4b", total, filters, values, lane);
#endif
    return total;
}

/* Where the compiler would load once, and copy. */
INLINE void load_two(Floats *to, const float *from) {
    __asm__ volatile("ldp %q0, %q1, [%2]" : "=w"(to[0]), "=w"(to[1]) : "r"(from) : "memory");
}

/* These move the pointer on in the same instruction, which compilers seldom do. */
INLINE void load_next_two(Floats *to, const float **from) {
    __asm__ volatile("ldp %q0, %q1, [%2], #32"
                     : "=w"(to[0]), "=w"(to[1]), "+r"(*from)
                     :
                     : "memory");
}

#define LOAD_NEXT_FOUR(a, b, c, d)                                                                 \
    do {                                                                                           \
        register Floats first __asm__(a), second __asm__(b), third __asm__(c), fourth __asm__(d);  \
        __asm__ volatile("ld1 {%0.4s, %1.4s, %2.4s, %3.4s}, [%4], #64"                             \
                         : "=w"(first), "=w"(second), "=w"(third), "=w"(fourth), "+r"(*from)       \
                         :                                                                         \
                         : "memory");                                                              \
        to[0] = first, to[1] = second, to[2] = third, to[3] = fourth;                              \
    } while (0)

/* The instruction needs neighbouring registers, of which there are two banks. */
INLINE void load_next_four(Floats *to, const float **from, const int bank) {
    if (bank)
        LOAD_NEXT_FOUR("v28", "v29", "v30", "v31");
    else
        LOAD_NEXT_FOUR("v24", "v25", "v26", "v27");
}

INLINE void prefetch_after(const float *from, intptr_t bytes) {
    __asm__ volatile("prfm pldl2keep, [%0, %1]" : : "r"(from), "r"(bytes));
}

/* Adds a multiple of `rounds` * LANE_STEPS, from step `k` on. What lies `lead` bytes after b is
   fetched, unless that is the constant 0. */
INLINE void add_by_lanes(Floats totals[][TILE_VECTORS], const float *const *a, int64_t k,
                         const float *b, int64_t steps, intptr_t lead, const int rows,
                         const int vectors, const int rounds, const int are_bytes) {
    /* A narrow tile spreads its steps over the spare totals, or each would wait for the last. */
    const int chains = vectors == 3 ? 3 : 4;
    const float *next[TILE_ROWS];
    Floats values[TILE_ROWS][2], filters[2][4];
    UNROLLED_FOR (int r = 0; r < rows; r++) {
        next[r] = a[r] + k;
        load_next_two(values[r], &next[r]);
        UNROLLED_FOR (int v = vectors; v < chains; v++) totals[r][v] = (Floats){0};
    }
    load_next_four(filters[0], &b, 0);
    for (const float *end = b + steps * vectors * LANES; b != end;) {
        if (!__builtin_constant_p(lead) || lead) prefetch_after(b, lead);
        UNROLLED_FOR (int turn = 0; turn < rounds * 2 * vectors; turn++) {
            const int four = turn % (2 * vectors);
            const int bank = four % 2;
            const int is_last = four + 1 == 2 * vectors;
            load_next_four(filters[!bank], &b, !bank);
            UNROLLED_FOR (int r = 0; r < rows; r++) {
                UNROLLED_FOR (int i = 0; i < 4; i++) {
                    const int step = (4 * four + i) / vectors;
                    const Floats held = values[r][step / LANES];
                    Floats *total = &totals[r][(4 * four + i) % chains];
                    if (are_bytes)
                        *total = with_byte_lane(*total, filters[bank][i], held, step % LANES);
                    else
                        *total = with_lane(*total, filters[bank][i], held, step % LANES);
                }
                if (is_last) load_next_two(values[r], &next[r]);
            }
        }
    }
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int v = vectors; v < chains; v++) {
            Floats *total = &totals[r][v % vectors];
            *total =
                are_bytes ? (Floats)((Ints)*total + (Ints)totals[r][v]) : *total + totals[r][v];
        }
}

#endif
