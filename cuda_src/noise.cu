// The same uniform numbers as pyx/noise.pyx: the top 24 bits of SplitMix64 at each position.
// The key is in memory, because a recorded graph freezes arguments.

KERNEL noise(i64 count, T *output, const u64 *key) {
    FOR_EACH (index, count) {
        u64 z = *key + (index + 1ULL) * 0x9E3779B97F4A7C15ULL;
        z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL;
        z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL;
        output[index] = (int)(z >> 40) * (1.0f / 16777216);
    }
}
