/* Compiled for the baseline processor, so it is safe to call on any. */
#include "../system.h"
#include "kernels.h"

extern const Isa isa_portable, isa_avx2, isa_avx512, isa_neon;

const Isa *supported_isa(int rank) {
    const Isa *found[3];
    int count = 0;
#if defined(__x86_64__)
    const int level = x86_level();
    if (level >= X86_AVX512) found[count++] = &isa_avx512;
    if (level >= X86_AVX2) found[count++] = &isa_avx2;
#endif
#if defined(__aarch64__) /* every such core has NEON */
    found[count++] = &isa_neon;
#else
    found[count++] = &isa_portable;
#endif
    return rank < count ? found[rank] : NULL;
}

#define OFFER(name, its_isa, is_supported)                                                         \
    do {                                                                                           \
        extern const MicroKernel name##_##its_isa;                                                 \
        if (isa == &isa_##its_isa && (is_supported) && !rank--) return &name##_##its_isa;          \
    } while (0)

/* The table of micro-kernels. Each has a file in microkernels/, and its costs in costs.json. */
const MicroKernel *supported_micro_kernel(const Isa *isa, int rank) {
    if (!rank--) return isa->float32;
#if defined(__x86_64__)
    OFFER(madd, avx2, 1);
    OFFER(madd, avx512, 1);
#if !LACKS_AVX_VNNI /* setup.py probes the assembler */
    OFFER(vnni, avx2, has_vnni(0));
#endif
#if !LACKS_AVX512_VNNI
    OFFER(vnni, avx512, has_vnni(1));
#endif
#if !LACKS_AMX
    OFFER(amx, avx512, may_use_amx());
#endif
#elif defined(__aarch64__) && !defined(LACKS_I8MM)
    OFFER(sdot, neon, has_dot_products());
    OFFER(smmla, neon, has_byte_matrices());
#endif
    return NULL;
}
