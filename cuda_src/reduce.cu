// The sum or maximum of a formula over the folded loops, for each index of the kept ones.
// No atomics: the same launch always gives the same bits.

struct Plan {
    i64 results, terms, is_max, accumulate;
    i64 lanes;               // threads that share one result
    i64 lanes_are_adjacent;  // whichever way reads neighbouring memory
};

// With `partials`, each row of the grid folds a part of the terms into [part][result].
KERNEL reduce(Plan plan, T *partials, Operands operands, Scalars scalars, Loops kept, Loops folded) {
    const unsigned lanes = plan.lanes, per_block = blockDim.x / lanes;
    const unsigned lane = plan.lanes_are_adjacent ? threadIdx.x % lanes : threadIdx.x / per_block;
    const unsigned slot = plan.lanes_are_adjacent ? threadIdx.x / lanes : threadIdx.x % per_block;
    for (i64 first = (i64)blockIdx.x * per_block; first < plan.results;
         first += (i64)gridDim.x * per_block) {
        const i64 result = first + slot;
        int base[OPERANDS] = {};
        T total = plan.is_max ? -infinity() : 0;
        if (result < plan.results) {
            advance(kept, (unsigned)result, base);
#pragma unroll 4
            for (i64 term = blockIdx.y * lanes + lane; term < plan.terms; term += gridDim.y * lanes) {
                int offsets[OPERANDS];
                T value[OUTPUTS];
#pragma unroll
                for (int i = 0; i < OPERANDS; i++) offsets[i] = base[i];
                advance(folded, (unsigned)term, offsets);
                evaluate_at(operands, scalars, offsets, value);
                total = fold(plan.is_max, total, value[0]);
            }
        }
        total = fold_lanes(plan.is_max, total, lane, lanes, plan.lanes_are_adjacent ? 1 : per_block);
        if (lane || result >= plan.results) continue;
        T *out = partials ? partials + blockIdx.y * plan.results + result
                          : operands.pointers[INPUTS] + base[INPUTS];
        *out = plan.accumulate ? *out + total : total;
    }
}
