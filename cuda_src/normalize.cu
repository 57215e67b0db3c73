// The two sums that batch normalisation takes over each channel of dense (N, C, pixels), one kernel
// for each direction. Each row of the grid sums a part. The block that finishes a channel last adds
// the parts, in a fixed order, so the same launch always gives the same bits.

struct Channels {
    i64 count, terms;  // the terms of each channel
    Divisor pixels;
};

struct Sums {
    double first, second;
};

#define FOR_EACH_TERM(term, channels)                                                  \
    for (unsigned term = blockIdx.y * blockDim.x + threadIdx.x; term < channels.terms; \
         term += gridDim.y * blockDim.x)

DEVICE int place_of(const Channels &channels, unsigned channel, unsigned term) {
    const unsigned pixel = take_digit(term, channels.pixels);
    return (term * (unsigned)channels.count + channel) * (unsigned)channels.pixels.value + pixel;
}

// True in one thread of the launch, whose `sums` are then the whole channel's. Tickets end as 0.
DEVICE bool gather(Sums &sums, unsigned channel, volatile double *parts, int *tickets) {
    sums.first = fold_lanes(false, sums.first, threadIdx.x, blockDim.x, 1);
    sums.second = fold_lanes(false, sums.second, threadIdx.x, blockDim.x, 1);
    if (threadIdx.x) return false;
    parts += 2 * channel * gridDim.y;
    parts[2 * blockIdx.y] = sums.first;
    parts[2 * blockIdx.y + 1] = sums.second;
    __threadfence();
    if (atomicAdd(tickets + channel, 1) != (int)gridDim.y - 1) return false;
    __threadfence();
    tickets[channel] = 0;
    sums = Sums{0, 0};
    for (unsigned part = 0; part < gridDim.y; part++) {
        sums.first += parts[2 * part];
        sums.second += parts[2 * part + 1];
    }
    return true;
}

// One pass. A thread measures from its own first value, so that its sums do not cancel, and then
// moves them, in double precision, to the channel's first value.
KERNEL moments(Channels channels, double *parts, int *tickets, const T *x, T *mean, T *variance,
               T *gain, double eps) {
    for (unsigned channel = blockIdx.x; channel < channels.count; channel += gridDim.x) {
        const double origin = x[place_of(channels, channel, 0)];
        const unsigned first = blockIdx.y * blockDim.x + threadIdx.x;
        const T own = x[place_of(channels, channel, first < channels.terms ? first : 0)];
        T total = 0, squares = 0;
        int count = 0;
#pragma unroll 4
        FOR_EACH_TERM(term, channels) {
            const T away = x[place_of(channels, channel, term)] - own;
            total += away;
            squares += away * away;
            count++;
        }
        const double shift = own - origin;
        Sums sums = {total + count * shift, squares + (2 * total + count * shift) * shift};
        if (!gather(sums, channel, parts, tickets)) continue;
        const double centre = sums.first / channels.terms;
        const double spread = sums.second / channels.terms - centre * centre;
        mean[channel] = origin + centre;
        variance[channel] = spread < 0 ? 0 : spread;
        gain[channel] = 1 / sqrt(variance[channel] + (T)eps);
    }
}

// Of the gradient behind the ReLU, if `y` is given: its sum, and its sum along `standardized`.
KERNEL gradient_sums(Channels channels, double *parts, int *tickets, const T *dy, const T *y,
                     const T *standardized, T *totals, T *alongs, T *dshift, T *dscale) {
    for (unsigned channel = blockIdx.x; channel < channels.count; channel += gridDim.x) {
        T total = 0, along = 0;
#pragma unroll 4
        FOR_EACH_TERM(term, channels) {
            const int place = place_of(channels, channel, term);
            const T gradient = y ? dy[place] * (y[place] > 0) : dy[place];
            total += gradient;
            along += gradient * standardized[place];
        }
        Sums sums = {total, along};
        if (!gather(sums, channel, parts, tickets)) continue;
        totals[channel] = sums.first;
        alongs[channel] = sums.second;
        if (dshift) dshift[channel] += (T)sums.first;
        if (dscale) dscale[channel] += (T)sums.second;
    }
}
