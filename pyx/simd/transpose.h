/* Transposes a batch of matrices, which is what turns planar images channels-last and back.

   Loops: tasks over matrices and strips of their longer side; then blocks of LANES by four. */
#ifndef PYCAFFE_LITE_TRANSPOSE_H
#define PYCAFFE_LITE_TRANSPOSE_H

#include "stage.h"

enum { TRANSPOSED_PER_TASK = 8192 };

/* The longer side is cut into strips. */
INLINE int64_t strip_length(const TranspositionPlan *plan) {
    return max64(TRANSPOSED_PER_TASK / min64(plan->rows, plan->columns) / 16, 2) * 16;
}

INLINE void transpose_quads(const float *from, int64_t from_pitch, float *to, int64_t to_pitch) {
    Quad a = *(const LooseQuad *)from, b = *(const LooseQuad *)(from + from_pitch);
    Quad c = *(const LooseQuad *)(from + 2 * from_pitch),
         d = *(const LooseQuad *)(from + 3 * from_pitch);
    Quad ab_low = SHUFFLE_QUAD(a, b, 0, 4, 1, 5), ab_high = SHUFFLE_QUAD(a, b, 2, 6, 3, 7);
    Quad cd_low = SHUFFLE_QUAD(c, d, 0, 4, 1, 5), cd_high = SHUFFLE_QUAD(c, d, 2, 6, 3, 7);
    *(LooseQuad *)to = SHUFFLE_QUAD(ab_low, cd_low, 0, 1, 4, 5);
    *(LooseQuad *)(to + to_pitch) = SHUFFLE_QUAD(ab_low, cd_low, 2, 3, 6, 7);
    *(LooseQuad *)(to + 2 * to_pitch) = SHUFFLE_QUAD(ab_high, cd_high, 0, 1, 4, 5);
    *(LooseQuad *)(to + 3 * to_pitch) = SHUFFLE_QUAD(ab_high, cd_high, 2, 3, 6, 7);
}

/* Shuffles that stay within each quad of a vector. */
#define QUAD_ZIP_LOW(i) i / 4 * 4 + i % 4 / 2 + i % 2 * LANES
#define QUAD_ZIP_HIGH(i) QUAD_ZIP_LOW(i) + 2
#define QUAD_PAIRS_LOW(i) i / 4 * 4 + i % 2 + i % 4 / 2 * LANES
#define QUAD_PAIRS_HIGH(i) QUAD_PAIRS_LOW(i) + 2

/* LANES rows of four columns. */
INLINE void transpose_vectors(const float *from, int64_t from_pitch, float *to, int64_t to_pitch) {
    Floats rows[4];
    UNROLLED_FOR (int i = 0; i < 4; i++)
        rows[i] = load_quads(from + i * from_pitch, 4 * from_pitch);
    const Floats ab_low = SHUFFLE(rows[0], rows[1], EACH_LANE(QUAD_ZIP_LOW));
    const Floats ab_high = SHUFFLE(rows[0], rows[1], EACH_LANE(QUAD_ZIP_HIGH));
    const Floats cd_low = SHUFFLE(rows[2], rows[3], EACH_LANE(QUAD_ZIP_LOW));
    const Floats cd_high = SHUFFLE(rows[2], rows[3], EACH_LANE(QUAD_ZIP_HIGH));
    store(to, SHUFFLE(ab_low, cd_low, EACH_LANE(QUAD_PAIRS_LOW)));
    store(to + to_pitch, SHUFFLE(ab_low, cd_low, EACH_LANE(QUAD_PAIRS_HIGH)));
    store(to + 2 * to_pitch, SHUFFLE(ab_high, cd_high, EACH_LANE(QUAD_PAIRS_LOW)));
    store(to + 3 * to_pitch, SHUFFLE(ab_high, cd_high, EACH_LANE(QUAD_PAIRS_HIGH)));
}

/* The inner loop follows the longer side, so that the prefetcher sees a few long lines. */
static void transpose_block(const float *from, int64_t from_pitch, int64_t rows, int64_t columns,
                            float *to, int64_t to_pitch, int is_tall) {
    const int64_t vector_rows = rows / LANES * LANES;
    const int64_t quad_rows = rows / 4 * 4;
    const int64_t quad_columns = columns / 4 * 4;
    if (is_tall) {
        for (int64_t x = 0; x < quad_columns; x += 4)
            for (int64_t y = 0; y < vector_rows; y += LANES)
                transpose_vectors(from + y * from_pitch + x, from_pitch, to + x * to_pitch + y,
                                  to_pitch);
    } else {
        for (int64_t y = 0; y < vector_rows; y += LANES)
            for (int64_t x = 0; x < quad_columns; x += 4)
                transpose_vectors(from + y * from_pitch + x, from_pitch, to + x * to_pitch + y,
                                  to_pitch);
    }
    for (int64_t y = vector_rows; y < quad_rows; y += 4)
        for (int64_t x = 0; x < quad_columns; x += 4)
            transpose_quads(from + y * from_pitch + x, from_pitch, to + x * to_pitch + y, to_pitch);
    for (int64_t y = quad_rows; y < rows; y++)
        for (int64_t x = 0; x < quad_columns; x++) to[x * to_pitch + y] = from[y * from_pitch + x];
    for (int64_t x = quad_columns; x < columns; x++)
        for (int64_t y = 0; y < rows; y++) to[x * to_pitch + y] = from[y * from_pitch + x];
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
static void interleave_picture(const float *from, int64_t pitch, int64_t pixels, float *to) {
    int64_t pixel = 0;
    for (; pixel + LANES <= pixels; pixel += LANES) {
        const Floats a = load(from + pixel);
        const Floats b = load(from + pitch + pixel);
        const Floats c = load(from + 2 * pitch + pixel);
        float *out = to + 3 * pixel;
        store(out, SHUFFLE(SHUFFLE(a, b, EACH_LANE(TWO_PLANES_0)), c, EACH_LANE(THIRD_PLANE_0)));
        store(out + LANES,
              SHUFFLE(SHUFFLE(a, b, EACH_LANE(TWO_PLANES_1)), c, EACH_LANE(THIRD_PLANE_1)));
        store(out + 2 * LANES,
              SHUFFLE(SHUFFLE(a, b, EACH_LANE(TWO_PLANES_2)), c, EACH_LANE(THIRD_PLANE_2)));
    }
    for (int64_t i = 3 * pixel; i < 3 * pixels; i++) to[i] = from[i % 3 * pitch + i / 3];
}

/* Pixels of fewer than four channels to planes. Four are read, and the spare ones dropped. */
static void split_few_channels(const float *from, int64_t from_pitch, int64_t pixels,
                               int64_t channels, float *to, int64_t to_pitch) {
    float turned[4][LANES];
    int64_t pixel = 0;
    for (; pixel + LANES <= pixels; pixel += LANES) {
        transpose_vectors(from + pixel * from_pitch, from_pitch, turned[0], LANES);
        for (int64_t c = 0; c < channels; c++) store(to + c * to_pitch + pixel, load(turned[c]));
    }
    transpose_block(from + pixel * from_pitch, from_pitch, pixels - pixel, channels, to + pixel,
                    to_pitch, 1);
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
        job->input + task * plan.input_stride + first * (is_tall ? plan.input_pitch : 1);
    float *to = job->output + task * plan.output_stride + first * (is_tall ? 1 : plan.output_pitch);
    if (rows == 3 && plan.output_pitch == 3)
        interleave_picture(from, plan.input_pitch, columns, to);
    else if (columns < 4)
        split_few_channels(from, plan.input_pitch, rows, columns, to, plan.output_pitch);
    else
        transpose_block(from, plan.input_pitch, rows, columns, to, plan.output_pitch, is_tall);
}

static int transpose(const Pool *pool, const Transposition *job) {
    const TranspositionPlan *plan = &job->plan;
    return pool->run(transposition_task, job,
                     plan->batch * ceil_div(max64(plan->rows, plan->columns), strip_length(plan)),
                     0);
}

/* The same, of dense matrices. */
static int turn(const Pool *pool, int64_t batch, int64_t rows, int64_t columns, float *from,
                float *to) {
    return transpose(
        pool, &(Transposition){
                  {batch, rows, columns, columns, rows, rows * columns, rows * columns}, from, to});
}

#endif
