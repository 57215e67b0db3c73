/* The schemes of narrow products for one x86 variant. It is built as kernels.c is. */
#include "pairs.h"

static void nothing(void) {}

#define IN_PAIRS(name, multiply)                                                                   \
    {name, floats_in_pairs, narrow_to_pairs, pack_pairs, multiply, nothing, nothing}

static void multiply_and_add(const void *panel) { multiply_pairs(panel, PAIRS_THEN_SUM); }
const Scheme JOIN(madd, VARIANT) = IN_PAIRS("madd", multiply_and_add);

#if KNOWS_NEWER_INSTRUCTIONS
static void multiply_at_once(const void *panel) { multiply_pairs(panel, PAIRS_AT_ONCE); }
const Scheme JOIN(vnni, VARIANT) = IN_PAIRS("vnni", multiply_at_once);

#if IS_AVX512
#include "digits.h"

const Scheme amx_avx512 = {"amx",           floats_in_digits, narrow_to_digits, pack_digits,
                           multiply_digits, take_tiles,       release_tiles};
#endif
#endif
