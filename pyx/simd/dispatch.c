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
