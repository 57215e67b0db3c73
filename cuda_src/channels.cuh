// The two sums that batch normalisation takes over each channel of dense (N, C, pixels), in either
// direction. Each channel has a team.

typedef Several<Sum<double>, 2> Sums;

DEVICE unsigned place_of(const Teams &channels, const Divisor &pixels, unsigned channel,
                         unsigned term) {
    const unsigned pixel = take_digit(term, pixels);
    return (term * (unsigned)channels.results + channel) * pixels + pixel;
}
