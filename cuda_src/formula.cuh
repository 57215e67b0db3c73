// What the kernels that apply a formula share. The generated lines in front define INPUTS, OUTPUTS,
// SCALARS, RANK, WIDTH, VARYING and `evaluate`.

enum { OPERANDS = INPUTS + OUTPUTS };

DEVICE bool varies(int operand) { return VARYING >> operand & 1; }

struct Operands {
    T *pointers[OPERANDS]; // the inputs, then the outputs
};

struct Scalars {
    double values[SCALARS + 1];
};

// The innermost loop comes first.
struct Loops {
    i64 rank;
    Divisor sizes[RANK];
    i64 strides[RANK][OPERANDS];
};

DEVICE void advance(const Loops &loops, unsigned index, int (&offsets)[OPERANDS]) {
    const int rank = WIDTH > 1 ? RANK : (int)loops.rank; // a kernel with vectors serves one rank
    UNROLLED_FOR (int loop = 0; loop < RANK; loop++) {
        if (loop >= rank) break;
        int digit = loop + 1 == rank ? index : take_digit(index, loops.sizes[loop]);
        UNROLLED_FOR (int i = 0; i < OPERANDS; i++)
            offsets[i] += digit * (int)loops.strides[loop][i];
    }
}
