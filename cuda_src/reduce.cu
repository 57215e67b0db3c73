// The sum or maximum of a formula over the folded loops, for each index of the kept ones.
// A generated line in front defines IS_MAX.

struct Total {
    T value = IS_MAX ? -infinity() : 0;

    METHOD void merge(const Total &other) {
        value = IS_MAX ? (value < other.value ? other.value : value) : value + other.value;
    }
};

struct Offsets {
    int of[OPERANDS];
};

KERNEL reduce(Teams teams, int *scratch, i64 accumulates, Operands operands, Scalars scalars,
              Loops kept, Loops folded) {
    Offsets base;
    const auto fold_share = [&](unsigned result, const Share &share) {
        base = {};
        advance(kept, result, base.of);
        const auto locate = [&](unsigned term) {
            Offsets offsets = base;
            advance(folded, term, offsets.of);
            return offsets;
        };
        Total total;
        for_each_term<4>(share, locate, [&](const Offsets &offsets) {
            T inputs[INPUTS + 1], value[OUTPUTS];
            UNROLLED_FOR (int i = 0; i < INPUTS; i++)
                inputs[i] = operands.pointers[i][offsets.of[i]];
            evaluate(inputs, scalars.values, value);
            total.merge({value[0]});
        });
        return total;
    };
    fold_in_teams<Total, MAX_THREADS>(teams, scratch, fold_share,
                                      [&](unsigned, const Total &total) {
                                          T *out = operands.pointers[INPUTS] + base.of[INPUTS];
                                          *out = accumulates ? *out + total.value : total.value;
                                      });
}
