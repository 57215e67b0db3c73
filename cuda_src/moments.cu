// The mean and the variance of each channel, in one pass. A thread measures from its own first
// value, so that its sums do not cancel, and then moves them, in double precision, to the channel's
// first value.
KERNEL moments(Teams teams, int *scratch, Divisor pixels, ReadOnly x, T *mean, T *variance, T *gain,
               double eps) {
    double origin;
    const auto fold_share = [&](unsigned channel, const Share &share) {
        origin = x[place_of(teams, pixels, channel, 0)];
        const T own =
            x[place_of(teams, pixels, channel, share.first < share.end ? share.first : 0)];
        T total = 0, squares = 0;
        int count = 0;
        const auto load = [&](unsigned term) { return x[place_of(teams, pixels, channel, term)]; };
        for_each_term<8>(share, load, [&](T value) {
            const T away = value - own;
            total += away;
            squares += away * away;
            count++;
        });
        const double shift = own - origin;
        return Sums{{{total + count * shift}, {squares + (2 * total + count * shift) * shift}}};
    };
    fold_in_teams<Sums>(teams, scratch, fold_share, [&](unsigned channel, const Sums &sums) {
        const double centre = sums.at[0].value / teams.terms;
        const double spread = sums.at[1].value / teams.terms - centre * centre;
        mean[channel] = origin + centre;
        variance[channel] = spread < 0 ? 0 : spread;
        gain[channel] = 1 / sqrt(variance[channel] + (T)eps);
    });
}
