/* Compiled for the baseline processor, so it is safe to call on any. */
#include "../system.h"
#include "kernels.h"

extern const Kernels kernels_portable, kernels_avx2, kernels_avx512, kernels_neon;

const Kernels *supported_kernels(int rank) {
    const Kernels *found[3];
    int count = 0;
#if defined(__x86_64__)
    const int level = x86_level();
    if (level >= X86_AVX512) found[count++] = &kernels_avx512;
    if (level >= X86_AVX2) found[count++] = &kernels_avx2;
#elif defined(__aarch64__)
    found[count++] = &kernels_neon;
#endif
    found[count++] = &kernels_portable;
    return rank < count ? found[rank] : NULL;
}

extern const Scheme madd_avx2, vnni_avx2, madd_avx512, vnni_avx512, amx_avx512;

const Scheme *supported_scheme(const Kernels *variant, int rank) {
    const Scheme *found[3];
    int count = 0;
#if defined(__x86_64__)
    const int is_wide = variant == &kernels_avx512;
    if (!is_wide && variant != &kernels_avx2) return NULL;
#if KNOWS_NEWER_INSTRUCTIONS
    if (is_wide && may_use_amx()) found[count++] = &amx_avx512;
    if (has_vnni(is_wide)) found[count++] = is_wide ? &vnni_avx512 : &vnni_avx2;
#endif
    found[count++] = is_wide ? &madd_avx512 : &madd_avx2;
#endif
    return rank < count ? found[rank] : NULL;
}
