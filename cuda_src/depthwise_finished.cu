// A depthwise convolution whose sums are the first input of a formula, and are never stored.

KERNEL depthwise_finished(i64 count, const T *image, const T *weights, Planes planes, Axis rows,
                          Axis cols, Operands operands, Scalars scalars, Loops loops) {
    FOR_EACH(index, count) {
        int offsets[OPERANDS] = {};
        T inputs[INPUTS], results[OUTPUTS];
        advance(loops, index, offsets);
        inputs[0] = depthwise_sum(index, image, weights, planes, rows, cols);
#pragma unroll
        for (int i = 1; i < INPUTS; i++) inputs[i] = operands.pointers[i][offsets[i]];
        evaluate(inputs, scalars.values, results);
#pragma unroll
        for (int i = INPUTS; i < OPERANDS; i++) operands.pointers[i][offsets[i]] = results[i - INPUTS];
    }
}
