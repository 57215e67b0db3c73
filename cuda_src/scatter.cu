// The end of a scatter, and the one that takes a maximum's gradient to its winner: see scatter.cuh.

KERNEL round_sums(i64 count, Scatter scatter, T *sums) {
    const int bits = scatter.bits;
    FOR_EACH (place, count) {
        const u64 *digits = scatter.digits(place);
        const int exponent = *scatter.exponent(place);
        T total = 0;
        UNROLLED_FOR (int i = DIGITS - 1; i >= 0; i--) total = ldexp(total, -bits) + (i64)digits[i];
        const T above = digits[0] & PLUS_INFINITY ? infinity() : 0;
        const T below = digits[0] & MINUS_INFINITY ? infinity() : 0;
        sums[place] =
            exponent == NOT_FINITE ? above - below : ldexp(total, exponent - EXPONENT_BIAS - bits);
    }
}

// Gradients are (regions, channels, windows), and the sums (images, channels, pixels). Without
// `samples`, which name each region's image, there is one of each.
KERNEL scatter_to_winners(i64 count, Scatter scatter, ReadOnly gradients, const int *winners,
                          ReadOnly samples, i64 images, Divisor channels, Divisor windows,
                          i64 pixels) {
    FOR_EACH (index, count) {
        const T gradient = gradients[index];
        const int winner = winners[index];
        unsigned region = index;
        take_digit(region, windows);
        const unsigned channel = take_digit(region, channels);
        const unsigned image = samples ? clamped(samples[region], images - 1) : 0;
        if (winner >= 0)
            scatter.add((image * channels + channel) * (unsigned)pixels + winner, gradient);
    }
}
