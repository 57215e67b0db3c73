/* Transposes a batch of matrices, which also reorders images between NCHW and NHWC.

   Loops: tasks over matrices and strips of their longer side; then blocks of LANES by four. */
#ifndef PYCAFFE_LITE_TRANSPOSE_H
#define PYCAFFE_LITE_TRANSPOSE_H

#include "stage.h"

typedef struct {
    TranspositionPlan plan;
    float *input, *output;
} Transposition;

enum { TRANSPOSED_PER_TASK = 8192 };

/* The longer side is cut into strips. */
INLINE int64_t strip_length(const TranspositionPlan *plan) {
    return max64(TRANSPOSED_PER_TASK / min64(plan->rows, plan->columns) / 16, 2) * 16;
}

INLINE void transpose_quads(const float *from, int64_t from_stride, float *to, int64_t to_stride) {
    Quad a = *(const LooseQuad *)from, b = *(const LooseQuad *)(from + from_stride);
    Quad c = *(const LooseQuad *)(from + 2 * from_stride),
         d = *(const LooseQuad *)(from + 3 * from_stride);
    Quad ab_low = SHUFFLE_QUAD(a, b, 0, 4, 1, 5), ab_high = SHUFFLE_QUAD(a, b, 2, 6, 3, 7);
    Quad cd_low = SHUFFLE_QUAD(c, d, 0, 4, 1, 5), cd_high = SHUFFLE_QUAD(c, d, 2, 6, 3, 7);
    *(LooseQuad *)to = SHUFFLE_QUAD(ab_low, cd_low, 0, 1, 4, 5);
    *(LooseQuad *)(to + to_stride) = SHUFFLE_QUAD(ab_low, cd_low, 2, 3, 6, 7);
    *(LooseQuad *)(to + 2 * to_stride) = SHUFFLE_QUAD(ab_high, cd_high, 0, 1, 4, 5);
    *(LooseQuad *)(to + 3 * to_stride) = SHUFFLE_QUAD(ab_high, cd_high, 2, 3, 6, 7);
}

/* Shuffles that stay within each quad of a vector. */
#define QUAD_ZIP_LOW(i) i / 4 * 4 + i % 4 / 2 + i % 2 * LANES
#define QUAD_ZIP_HIGH(i) QUAD_ZIP_LOW(i) + 2
#define QUAD_PAIRS_LOW(i) i / 4 * 4 + i % 2 + i % 4 / 2 * LANES
#define QUAD_PAIRS_HIGH(i) QUAD_PAIRS_LOW(i) + 2

/* LANES rows of four columns. */
INLINE void transpose_vectors(const float *from, int64_t from_stride, float *to,
                              int64_t to_stride) {
    Floats rows[4];
    UNROLLED_FOR (int i = 0; i < 4; i++)
        rows[i] = load_quads(from + i * from_stride, 4 * from_stride);
    const Floats ab_low = SHUFFLE(rows[0], rows[1], EACH_LANE(QUAD_ZIP_LOW));
    const Floats ab_high = SHUFFLE(rows[0], rows[1], EACH_LANE(QUAD_ZIP_HIGH));
    const Floats cd_low = SHUFFLE(rows[2], rows[3], EACH_LANE(QUAD_ZIP_LOW));
    const Floats cd_high = SHUFFLE(rows[2], rows[3], EACH_LANE(QUAD_ZIP_HIGH));
    store(to, SHUFFLE(ab_low, cd_low, EACH_LANE(QUAD_PAIRS_LOW)));
    store(to + to_stride, SHUFFLE(ab_low, cd_low, EACH_LANE(QUAD_PAIRS_HIGH)));
    store(to + 2 * to_stride, SHUFFLE(ab_high, cd_high, EACH_LANE(QUAD_PAIRS_LOW)));
    store(to + 3 * to_stride, SHUFFLE(ab_high, cd_high, EACH_LANE(QUAD_PAIRS_HIGH)));
}

/* The inner loop follows the longer side, so that the prefetcher sees a few long lines. */
static void transpose_block(const float *from, int64_t from_stride, int64_t rows, int64_t columns,
                            float *to, int64_t to_stride, int is_tall) {
    const int64_t vector_rows = rows / LANES * LANES;
    const int64_t quad_rows = rows / 4 * 4;
    const int64_t quad_columns = columns / 4 * 4;
    if (is_tall) {
        for (int64_t x = 0; x < quad_columns; x += 4)
            for (int64_t y = 0; y < vector_rows; y += LANES)
                transpose_vectors(from + y * from_stride + x, from_stride, to + x * to_stride + y,
                                  to_stride);
    } else {
        for (int64_t y = 0; y < vector_rows; y += LANES)
            for (int64_t x = 0; x < quad_columns; x += 4)
                transpose_vectors(from + y * from_stride + x, from_stride, to + x * to_stride + y,
                                  to_stride);
    }
    for (int64_t y = vector_rows; y < quad_rows; y += 4)
        for (int64_t x = 0; x < quad_columns; x += 4)
            transpose_quads(from + y * from_stride + x, from_stride, to + x * to_stride + y,
                            to_stride);
    for (int64_t y = quad_rows; y < rows; y++)
        for (int64_t x = 0; x < quad_columns; x++)
            to[x * to_stride + y] = from[y * from_stride + x];
    for (int64_t x = quad_columns; x < columns; x++)
        for (int64_t y = 0; y < rows; y++) to[x * to_stride + y] = from[y * from_stride + x];
}

/* Float i of the three vectors that hold LANES pixels is plane i % 3 of pixel i / 3. */
#define FROM_TWO_PLANES(i) (i) / 3 + ((i) % 3 == 1) * LANES
#define WITH_THIRD_PLANE(i) ((i) % 3 == 2 ? LANES + (i) / 3 : (i) % LANES)
#define TWO_PLANES_0(i) FROM_TWO_PLANES(i)
#define TWO_PLANES_1(i) FROM_TWO_PLANES(i + LANES)
#define TWO_PLANES_2(i) FROM_TWO_PLANES(i + 2 * LANES)
#define THIRD_PLANE_0(i) WITH_THIRD_PLANE(i)
#define THIRD_PLANE_1(i) WITH_THIRD_PLANE(i + LANES)
#define THIRD_PLANE_2(i) WITH_THIRD_PLANE(i + 2 * LANES)

/* Three planes to dense pixels. */
static void interleave_picture(const float *from, int64_t row_stride, int64_t pixels, float *to) {
    int64_t pixel = 0;
    for (; pixel + LANES <= pixels; pixel += LANES) {
        const Floats a = load(from + pixel);
        const Floats b = load(from + row_stride + pixel);
        const Floats c = load(from + 2 * row_stride + pixel);
        float *out = to + 3 * pixel;
        store(out, SHUFFLE(SHUFFLE(a, b, EACH_LANE(TWO_PLANES_0)), c, EACH_LANE(THIRD_PLANE_0)));
        store(out + LANES,
              SHUFFLE(SHUFFLE(a, b, EACH_LANE(TWO_PLANES_1)), c, EACH_LANE(THIRD_PLANE_1)));
        store(out + 2 * LANES,
              SHUFFLE(SHUFFLE(a, b, EACH_LANE(TWO_PLANES_2)), c, EACH_LANE(THIRD_PLANE_2)));
    }
    for (int64_t i = 3 * pixel; i < 3 * pixels; i++) to[i] = from[i % 3 * row_stride + i / 3];
}

/* Pixels of fewer than four channels to planes. Four are read, and the spare ones dropped. */
static void split_few_channels(const float *from, int64_t from_stride, int64_t pixels,
                               int64_t channels, float *to, int64_t to_stride) {
    float transposed[4][LANES];
    int64_t pixel = 0;
    for (; pixel + LANES <= pixels; pixel += LANES) {
        transpose_vectors(from + pixel * from_stride, from_stride, transposed[0], LANES);
        for (int64_t c = 0; c < channels; c++)
            store(to + c * to_stride + pixel, load(transposed[c]));
    }
    transpose_block(from + pixel * from_stride, from_stride, pixels - pixel, channels, to + pixel,
                    to_stride, 1);
}

static void transposition_task(const void *untyped, int64_t task, void *scratch) {
    (void)scratch;
    const Transposition *job = untyped;
    const TranspositionPlan plan = job->plan;
    const int is_tall = plan.rows > plan.columns;
    const int64_t strip = strip_length(&plan);
    const int64_t first =
        take_digit(&task, ceil_div(max64(plan.rows, plan.columns), strip)) * strip;
    const int64_t rows = is_tall ? min64(strip, plan.rows - first) : plan.rows;
    const int64_t columns = is_tall ? plan.columns : min64(strip, plan.columns - first);
    const float *from =
        job->input + task * plan.input_batch_stride + first * (is_tall ? plan.input_stride : 1);
    float *to =
        job->output + task * plan.output_batch_stride + first * (is_tall ? 1 : plan.output_stride);
    if (rows == 3 && plan.output_stride == 3)
        interleave_picture(from, plan.input_stride, columns, to);
    else if (columns < 4)
        split_few_channels(from, plan.input_stride, rows, columns, to, plan.output_stride);
    else
        transpose_block(from, plan.input_stride, rows, columns, to, plan.output_stride, is_tall);
}

static void transpose(const void *untyped, void *const *operands, JobList *list) {
    const TranspositionPlan *plan = untyped;
    const Transposition job = {*plan, operands[0], operands[1]};
    const int64_t strips = ceil_div(max64(plan->rows, plan->columns), strip_length(plan));
    ADD_JOB(list, transposition_task, job, plan->batch * strips, 0);
}

static void transpose_dense(JobList *list, int64_t batch, int64_t rows, int64_t columns,
                            float *from, float *to) {
    const TranspositionPlan plan = {.batch = batch,
                                    .rows = rows,
                                    .columns = columns,
                                    .input_stride = columns,
                                    .output_stride = rows,
                                    .input_batch_stride = rows * columns,
                                    .output_batch_stride = rows * columns};
    transpose(&plan, (void *[]){from, to}, list);
}

#endif
