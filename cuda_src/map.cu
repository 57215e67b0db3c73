// outputs = formula(inputs), over strided and broadcast operands.

enum { BATCH = 4 };

// An output may be an input, so the compiler cannot move a load over a store. Loading a batch
// before storing any of it keeps several loads in flight all the same.
KERNEL map(i64 count, Operands operands, Scalars scalars, Loops loops) {
    for (i64 first = (i64)blockIdx.x * blockDim.x * BATCH + threadIdx.x; first < count;
         first += (i64)gridDim.x * blockDim.x * BATCH) {
        i64 offsets[BATCH][OPERANDS] = {};
        T results[BATCH][OUTPUTS];
#pragma unroll
        for (int b = 0; b < BATCH; b++) {
            if (first + b * blockDim.x >= count) continue;
            advance(loops, (unsigned)first + b * blockDim.x, offsets[b]);
            evaluate_at(operands, scalars, offsets[b], results[b]);
        }
#pragma unroll
        for (int b = 0; b < BATCH; b++) {
            if (first + b * blockDim.x >= count) continue;
#pragma unroll
            for (int i = 0; i < OUTPUTS; i++)
                operands.pointers[INPUTS + i][offsets[b][INPUTS + i]] = results[b][i];
        }
    }
}
