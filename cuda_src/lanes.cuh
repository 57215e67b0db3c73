// A formula on LANES neighbouring elements, with one load or store for each operand. An operand
// whose bit in VARYING is 0 has the same value for all of them.

template <int LANES> struct __align__(LANES * sizeof(T)) Vector {
    T at[LANES];
};

template <int LANES>
DEVICE void apply(const Operands &operands, const Scalars &scalars,
                  const int (&offsets)[OPERANDS]) {
    Vector<LANES> vectors[OPERANDS];
    UNROLLED_FOR (int i = 0; i < INPUTS; i++) {
        const T *from = operands.pointers[i] + offsets[i];
        if (varies(i))
            vectors[i] = *(const Vector<LANES> *)from;
        else
            vectors[i].at[0] = *from;
    }
    UNROLLED_FOR (int lane = 0; lane < LANES; lane++) {
        T inputs[INPUTS + 1], results[OUTPUTS];
        UNROLLED_FOR (int i = 0; i < INPUTS; i++) inputs[i] = vectors[i].at[varies(i) ? lane : 0];
        evaluate(inputs, scalars.values, results);
        UNROLLED_FOR (int i = 0; i < OUTPUTS; i++) vectors[INPUTS + i].at[lane] = results[i];
    }
    UNROLLED_FOR (int i = INPUTS; i < OPERANDS; i++)
        *(Vector<LANES> *)(operands.pointers[i] + offsets[i]) = vectors[i];
}

// The elements from `first` up to `end`, of operands that are dense or a single value.
template <int LANES>
DEVICE void apply_flat(const Operands &operands, const Scalars &scalars, unsigned first,
                       unsigned end, unsigned thread, unsigned threads) {
    ROLLED_FOR (unsigned index = first + thread * LANES; index < end; index += threads * LANES) {
        int offsets[OPERANDS];
        UNROLLED_FOR (int i = 0; i < OPERANDS; i++) offsets[i] = varies(i) ? index : 0;
        apply<LANES>(operands, scalars, offsets);
    }
}
