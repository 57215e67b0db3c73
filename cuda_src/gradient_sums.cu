// Sums a formula's first two results over each channel, and stores its others. An operand whose bit
// in VARYING is 0 has one value for each channel, and the others are dense.

struct Loaded {
    unsigned place;
    T inputs[INPUTS];
};

KERNEL gradient_sums(Teams teams, int *scratch, Divisor pixels, Operands operands, Scalars scalars,
                     T *totals, T *alongs, T *dshift, T *dscale) {
    const auto fold_share = [&](unsigned channel, const Share &share) {
        T by_channel[INPUTS], total = 0, along = 0;
        UNROLLED_FOR (int i = 0; i < INPUTS; i++)
            by_channel[i] = varies(i) ? 0 : operands.pointers[i][channel];
        const auto load = [&](unsigned term) {
            Loaded loaded = {place_of(teams, pixels, channel, term)};
            UNROLLED_FOR (int i = 0; i < INPUTS; i++)
                loaded.inputs[i] = varies(i) ? operands.pointers[i][loaded.place] : by_channel[i];
            return loaded;
        };
        for_each_term<4>(share, load, [&](const Loaded &loaded) {
            T results[OUTPUTS];
            evaluate(loaded.inputs, scalars.values, results);
            total += results[0];
            along += results[1];
            UNROLLED_FOR (int i = 2; i < OUTPUTS; i++)
                operands.pointers[INPUTS + i][loaded.place] = results[i];
        });
        return Sums{{{total}, {along}}};
    };
    fold_in_teams<Sums>(teams, scratch, fold_share, [&](unsigned channel, const Sums &sums) {
        const T total = totals[channel] = sums.at[0].value;
        const T along = alongs[channel] = sums.at[1].value;
        if (dshift) dshift[channel] += total;
        if (dscale) dscale[channel] += along;
    });
}
