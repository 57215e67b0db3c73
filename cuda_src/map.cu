// outputs = formula(inputs), over strided and broadcast operands. The innermost loop counts
// vectors.

KERNEL map(i64 count, Operands operands, Scalars scalars, Loops loops) {
    FOR_EACH (index, count) {
        int offsets[OPERANDS] = {};
        advance(loops, index, offsets);
        apply<WIDTH>(operands, scalars, offsets);
    }
}
