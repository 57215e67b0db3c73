/* Evaluates a formula's bytecode a block at a time, so that intermediate values stay in L1.
   Included once for each REAL, with MASK the integer of the same size.

   Registers are the inputs, then the constants, then temporaries. One whose value is the same
   throughout the block holds a single vector, and has a step of 0. */
#define TYPED(name) JOIN(name, REAL)
#define Vector TYPED(Vector)
#define Mask TYPED(Mask)
#define Register TYPED(Register)
#define WIDTH ((int64_t)(VECTOR_BYTES / sizeof(REAL)))

typedef REAL Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(REAL))));
typedef MASK Mask __attribute__((vector_size(VECTOR_BYTES)));

typedef struct {
    const Vector *at;
    int64_t step;
} Register;

INLINE Vector TYPED(pick)(Mask mask, Vector yes, Vector no) {
    return (Vector)((mask & (Mask)yes) | (~mask & (Mask)no));
}

INLINE Vector TYPED(softplus)(Vector x) {
    const Mask is_negative = (Mask)(x < 0);
    const Vector excess = TYPED(log1p)(TYPED(exp)(TYPED(pick)(is_negative, x, -x)));
    return TYPED(pick)(is_negative, excess, x + excess);
}

static void TYPED(execute)(int opcode, Vector *out, int64_t count, Register first, Register second,
                           Register third) {
    const Vector zero = {0}, one = 1 - zero;
#define CASE(opcode, value)                                                                        \
    case opcode:                                                                                   \
        _Pragma("GCC unroll 2") for (int64_t i = 0; i < count; i++) {                              \
            __attribute__((unused)) Vector a = *first.at, b = *second.at, c = *third.at;           \
            out[i] = value;                                                                        \
            first.at += first.step, second.at += second.step, third.at += third.step;              \
        }                                                                                          \
        break;
    switch (opcode) {
        CASE(OP_COPY, a)
        CASE(OP_NEG, -a)
        CASE(OP_ABS, (Vector)((Mask)a & ~(Mask)-zero))
        CASE(OP_SQRT, TYPED(sqrt)(a))
        CASE(OP_EXP, TYPED(exp)(a))
        CASE(OP_LOG, TYPED(log)(a))
        CASE(OP_LOG1P, TYPED(log1p)(a))
        CASE(OP_TANH, TYPED(tanh)(a))
        CASE(OP_FLOOR, TYPED(floor)(a))
        CASE(OP_SIGMOID, one / (one + TYPED(exp)(-a)))
        CASE(OP_SOFTPLUS, TYPED(softplus)(a))
        CASE(OP_ADD, a + b)
        CASE(OP_SUB, a - b)
        CASE(OP_MUL, a * b)
        CASE(OP_DIV, a / b)
        CASE(OP_POW, TYPED(pow)(a, b))
        CASE(OP_MAX, TYPED(pick)((Mask)(a < b), b, a))
        CASE(OP_MIN, TYPED(pick)((Mask)(b < a), b, a))
        CASE(OP_LT, (Vector)((Mask)(a < b) & (Mask)one))
        CASE(OP_LE, (Vector)((Mask)(a <= b) & (Mask)one))
        CASE(OP_EQ, (Vector)((Mask)(a == b) & (Mask)one))
        CASE(OP_NE, (Vector)((Mask)(a != b) & (Mask)one))
        CASE(OP_WHERE, TYPED(pick)((Mask)(a != zero), b, c))
        CASE(OP_MULADD, a * b + c)
    }
#undef CASE
}

#ifndef PYCAFFE_LITE_ELEMENTWISE_BLOCK
#define PYCAFFE_LITE_ELEMENTWISE_BLOCK
/* Where one operand's elements of the current block lie. */
typedef struct {
    int64_t rows, columns, row_stride, column_stride;
} Block;

INLINE int is_dense(Block block) {
    return block.column_stride == 1 && (block.rows == 1 || block.row_stride == block.columns);
}

/* Elements of a register's buffer: a block, and room for a last vector to overrun it. */
INLINE int64_t buffer_length(const ElementwisePlan *plan) {
    return (ceil_div(plan->block_rows * plan->block_columns, 16) + 1) * 16;
}

INLINE double fold_identity(int64_t fold) { return fold == FOLD_MAX ? -INFINITY : 0; }

INLINE double fold_pair(int64_t fold, double total, double value) {
    return fold == FOLD_MAX ? (total < value ? value : total) : total + value;
}

typedef struct {
    const ElementwisePlan *plan;
    const int64_t *counts, *strides;
    double *partials;
    void *data[MAX_OPERANDS];
} Elementwise;
#endif

INLINE Register TYPED(fetch)(const REAL *from, Block block, REAL *buffer) {
    if (is_dense(block)) return (Register){(const Vector *)from, 1};
    if (block.column_stride == 0 && (block.rows == 1 || block.row_stride == 0)) {
        *(Vector *)buffer = *from - (Vector){0};
        return (Register){(const Vector *)buffer, 0};
    }
    REAL *to = buffer;
    for (int64_t row = 0; row < block.rows; row++, to += block.columns, from += block.row_stride) {
        if (block.column_stride == 0) {
            Vector value = *from - (Vector){0};
            for (int64_t i = 0; i < block.columns; i += WIDTH) *(Vector *)(to + i) = value;
        } else if (block.column_stride == 1) {
            for (int64_t i = 0; i < block.columns; i += WIDTH)
                *(Vector *)(to + i) = *(const Vector *)(from + i);
        } else {
            for (int64_t i = 0; i < block.columns; i++) to[i] = from[i * block.column_stride];
        }
    }
    return (Register){(const Vector *)buffer, 1};
}

INLINE void TYPED(put)(REAL *to, Block block, Register value) {
    const REAL *from = (const REAL *)value.at;
    if (from == to) return;
    if (is_dense(block)) block.columns *= block.rows, block.rows = 1;
    for (int64_t row = 0; row < block.rows; row++, to += block.row_stride) {
        if (block.column_stride == 1 && value.step && block.columns >= WIDTH)
            memcpy(to, from, block.columns * sizeof(REAL));
        else if (block.column_stride == 1 && !value.step)
            for (int64_t i = 0; i < block.columns; i++) to[i] = from[0];
        else
            for (int64_t i = 0; i < block.columns; i++)
                to[i * block.column_stride] = from[i * value.step];
        from += block.columns * value.step;
    }
}

INLINE double TYPED(fold_block)(int64_t fold, Register value, int64_t count) {
    const REAL *from = (const REAL *)value.at;
    if (!value.step) return fold == FOLD_MAX ? from[0] : (double)from[0] * count;
    double total = fold_identity(fold);
    Vector even = (REAL)total - (Vector){0}, odd = even;
    int64_t pairs = count / (2 * WIDTH);
    for (int64_t i = 0; i < pairs; i++) {
        Vector a = value.at[2 * i], b = value.at[2 * i + 1];
        even = fold == FOLD_MAX ? TYPED(pick)((Mask)(even < a), a, even) : even + a;
        odd = fold == FOLD_MAX ? TYPED(pick)((Mask)(odd < b), b, odd) : odd + b;
    }
    for (int i = 0; i < WIDTH; i++)
        total = fold_pair(fold, total, fold_pair(fold, even[i], odd[i]));
    for (int64_t i = pairs * 2 * WIDTH; i < count; i++) total = fold_pair(fold, total, from[i]);
    return total;
}

INLINE void TYPED(fold_elements)(int64_t fold, double *restrict totals, Register value,
                                 int64_t count) {
    const REAL *from = (const REAL *)value.at;
    if (fold == FOLD_SUM && value.step)
        for (int64_t i = 0; i < count; i++) totals[i] += from[i];
    else if (value.step)
        for (int64_t i = 0; i < count; i++) totals[i] = fold_pair(FOLD_MAX, totals[i], from[i]);
    else
        for (int64_t i = 0; i < count; i++) totals[i] = fold_pair(fold, totals[i], from[0]);
}

INLINE void TYPED(put_totals)(const ElementwisePlan *plan, REAL *to, Block block,
                              const double *totals) {
    for (int64_t row = 0; row < block.rows; row++, to += block.row_stride)
        for (int64_t i = 0; i < block.columns; i++) {
            REAL *target = to + i * block.column_stride;
            *target = (REAL)(*totals++ + (plan->accumulate ? *target : 0));
        }
}

static void TYPED(seek)(const Elementwise *job, int64_t block, int64_t *counters, REAL **at) {
    int64_t operands = job->plan->inputs + job->plan->outputs;
    for (int64_t i = 0; i < operands; i++) at[i] = job->data[i];
    for (int64_t loop = job->plan->loops - 1; loop >= 0; loop--) {
        counters[loop] = block % job->counts[loop];
        block /= job->counts[loop];
        for (int64_t i = 0; i < operands; i++)
            at[i] += counters[loop] * job->strides[loop * operands + i];
    }
}

INLINE void TYPED(advance)(const Elementwise *job, int64_t *counters, REAL **at) {
    int64_t operands = job->plan->inputs + job->plan->outputs;
    for (int64_t loop = job->plan->loops - 1; loop >= 0; loop--) {
        int64_t move = counters[loop] + 1 < job->counts[loop] ? 1 : -counters[loop];
        counters[loop] += move;
        if (move)
            for (int64_t i = 0; i < operands; i++)
                at[i] += move * job->strides[loop * operands + i];
        if (move == 1) return;
    }
}

static void TYPED(elementwise_task)(const void *untyped, int64_t task, void *scratch) {
    const Elementwise *job = untyped;
    const ElementwisePlan plan = *job->plan;
    const int64_t length = buffer_length(&plan), operands = plan.inputs + plan.outputs;
    const int64_t *row_strides = job->strides + plan.loops * operands;
    const int64_t *column_strides = row_strides + operands;
    const int32_t *results = plan.code + 5 * plan.instructions;
    double *totals = scratch;
    REAL *buffers = (REAL *)(totals + length), *at[MAX_OPERANDS];
    Register registers[MAX_REGISTERS];
    Vector uniform[MAX_REGISTERS];
    int64_t counters[MAX_LOOPS];

    for (int64_t i = 0; i < plan.constants; i++) {
        uniform[plan.inputs + i] = (REAL)plan.constant_values[i] - (Vector){0};
        registers[plan.inputs + i] = (Register){&uniform[plan.inputs + i], 0};
    }
    int64_t begin = task * plan.blocks_per_task,
            end = min64(begin + plan.blocks_per_task, plan.blocks);
    int64_t run = plan.blocks_per_result;
    if (plan.parts > 1) {
        int64_t base = task / plan.parts * run, part = task % plan.parts;
        begin = base + run * part / plan.parts, end = base + run * (part + 1) / plan.parts;
        run = end - begin;
    }
    TYPED(seek)(job, begin, counters, at);
    for (int64_t folded = 0; begin < end; begin++, TYPED(advance)(job, counters, at)) {
        int64_t rows =
            min64(plan.block_rows, plan.rows - counters[plan.row_loop] * plan.block_rows);
        int64_t columns = min64(plan.block_columns,
                                plan.columns - counters[plan.column_loop] * plan.block_columns);
        int64_t count = rows * columns, vectors = ceil_div(count, WIDTH);
#define BLOCK(operand) ((Block){rows, columns, row_strides[operand], column_strides[operand]})
        for (int64_t i = 0; i < plan.inputs; i++)
            registers[i] = TYPED(fetch)(at[i], BLOCK(i), buffers + i * length);
        int direct =
            !plan.fold && plan.outputs == 1 && count % WIDTH == 0 && is_dense(BLOCK(plan.inputs));
        for (const int32_t *code = plan.code; code < results; code += 5) {
            Register a = registers[code[2]], b = registers[code[3]], c = registers[code[4]];
            int64_t step = a.step | b.step | c.step;
            Vector *out = !step                           ? &uniform[code[1]]
                          : direct && code + 5 == results ? (Vector *)at[plan.inputs]
                                                          : (Vector *)(buffers + code[1] * length);
            TYPED(execute)(code[0], out, step ? vectors : 1, a, b, c);
            registers[code[1]] = (Register){out, step};
        }
        if (!plan.fold) {
            for (int64_t i = plan.inputs; i < operands; i++)
                TYPED(put)(at[i], BLOCK(i), registers[results[i - plan.inputs]]);
            continue;
        }
        Register value = registers[results[0]];
        if (folded == 0)
            for (int64_t i = 0; i < (plan.fold_within_block ? 1 : count); i++)
                totals[i] = fold_identity(plan.fold);
        if (!plan.fold_within_block)
            TYPED(fold_elements)(plan.fold, totals, value, count);
        else if (plan.fold == FOLD_SUM)
            totals[0] += TYPED(fold_block)(FOLD_SUM, value, count);
        else
            totals[0] = fold_pair(FOLD_MAX, totals[0], TYPED(fold_block)(FOLD_MAX, value, count));
        if (++folded < run) continue;
        folded = 0;
        if (plan.parts > 1)
            job->partials[task] = totals[0];
        else
            TYPED(put_totals)(&plan, at[plan.inputs],
                              plan.fold_within_block ? (Block){1, 1, 0, 0} : BLOCK(plan.inputs),
                              totals);
#undef BLOCK
    }
}

static void TYPED(fold_partials)(const void *untyped, int64_t task, void *scratch) {
    const Elementwise *job = untyped;
    const ElementwisePlan *plan = job->plan;
    int64_t counters[MAX_LOOPS];
    for (int64_t result = 0; result < plan->blocks / plan->blocks_per_result; result++) {
        REAL *at[MAX_OPERANDS];
        double total = fold_identity(plan->fold);
        for (int64_t part = 0; part < plan->parts; part++)
            total = fold_pair(plan->fold, total, job->partials[result * plan->parts + part]);
        TYPED(seek)(job, result * plan->blocks_per_result, counters, at);
        TYPED(put_totals)(plan, at[plan->inputs], (Block){1, 1, 0, 0}, &total);
    }
}

static void TYPED(elementwise)(const void *untyped, void *const *operands, JobList *list) {
    const ElementwisePlan *plan = untyped;
    const size_t scratch = buffer_length(plan) * (sizeof(double) + plan->registers * sizeof(REAL));
    Elementwise job = {.plan = plan, .counts = plan->nest, .strides = plan->nest + plan->loops};
    memcpy(job.data, operands, (plan->inputs + plan->outputs) * sizeof(void *));
    if (plan->parts == 1) {
        const int64_t tasks = ceil_div(plan->blocks, plan->blocks_per_task);
        ADD_JOB(list, TYPED(elementwise_task), job, tasks, scratch);
        return;
    }
    const int64_t tasks = plan->blocks / plan->blocks_per_result * plan->parts;
    job.partials = reserve(list, tasks * sizeof(double));
    ADD_JOB(list, TYPED(elementwise_task), job, tasks, scratch);
    ADD_JOB(list, TYPED(fold_partials), job, 1, 0);
}

#undef TYPED
#undef Vector
#undef Mask
#undef Register
#undef WIDTH
