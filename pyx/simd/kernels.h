/* What the vector kernels take. kernels.c is compiled once for each instruction set.

   Nothing here is validated: the planners in pycaffe_lite/backend/cpu fill these structures.
   Every array must be followed by 256 readable bytes, because loads are whole vectors. */
#ifndef PYCAFFE_LITE_KERNELS_H
#define PYCAFFE_LITE_KERNELS_H

#include "../pool.h"

enum { MAX_LOOPS = 40, MAX_OPERANDS = 24, MAX_REGISTERS = 256 };

/* In the order of OPCODES in backend/cpu/bytecode.py. */
enum {
    OP_COPY,
    OP_NEG,
    OP_ABS,
    OP_SQRT,
    OP_EXP,
    OP_LOG,
    OP_LOG1P,
    OP_TANH,
    OP_FLOOR,
    OP_SIGMOID,
    OP_SOFTPLUS,
    OP_ADD,
    OP_SUB,
    OP_MUL,
    OP_DIV,
    OP_POW,
    OP_MAX,
    OP_MIN,
    OP_LT,
    OP_LE,
    OP_EQ,
    OP_NE,
    OP_WHERE,
    OP_MULADD
};

enum { FOLD_NONE, FOLD_SUM, FOLD_MAX };

/* A formula evaluated over a nest of loops. The innermost body is one block of rows x columns. */
typedef struct {
    int64_t inputs, outputs, constants, registers, instructions;
    int64_t loops, row_loop, column_loop;
    int64_t rows, columns, block_rows, block_columns;
    int64_t blocks, blocks_per_task;
    int64_t fold;              /* how blocks combine into the output */
    int64_t blocks_per_result; /* consecutive blocks that fold together */
    int64_t fold_within_block; /* a block gives one value rather than one for each element */
    int64_t parts;             /* tasks that share one result; needs fold_within_block */
    int64_t accumulate;
} SweepPlan;

typedef struct {
    SweepPlan plan;
    const int32_t *code; /* opcode, target, three sources; then the register of each output */
    const double *constants;
    const int64_t *counts;  /* [loop] */
    const int64_t *strides; /* [loop, then row, then column][operand] */
    void *data[MAX_OPERANDS];
} Sweep;

/* A convolution or its transpose, as correlations over a grid of depth x height x width points.
   See backend/cpu/correlation.py for the terms. */
typedef struct {
    int64_t images, groups, channels, filters; /* the last two are per group */
    int64_t input[3], output[3], grid[3], step[3], phases[3], lanes[3];
    int64_t tile_images, tile_rows, tile_columns, halo_rows, halo_columns;
    int64_t plane, sums_pitch, taps;
    int64_t group_block, filter_block, channel_block, parts;
    int64_t transposed;
    float low; /* results are no lower */
} CorrelationPlan;

typedef struct {
    CorrelationPlan plan;
    const int64_t *origins;    /* input coordinate of grid point 0: depth, row, column lanes */
    const int64_t *phase_taps; /* [phase + 1]: taps before this phase */
    const int64_t *tap_order;  /* [tap]: its place in a filter */
    const int32_t *offsets;    /* [phase][channel of a block][tap]: where its staged run starts */
    float *input, *weights, *bias, *output;
} Correlation;

/* c[i, j] = bias[j] + a[i, :] . b[j, :] */
typedef struct {
    int64_t m, n, k, a_pitch, b_pitch, c_pitch, m_block, n_block, k_block, accumulate;
} DotsPlan;

typedef struct {
    DotsPlan plan;
    float *a, *b, *bias, *c;
} Dots;

/* c[i] = a @ b[i] + a bias for each row; with sums_batch, c = the sum of a[i] @ b[i]. c is dense.
 */
typedef struct {
    int64_t batch, m, n, k, a_pitch, b_pitch, a_stride, b_stride;
    int64_t a_transposed, b_transposed, sums_batch, accumulate;
    int64_t m_block, row_block, k_block, column_pieces, parts;
    float low; /* results are no lower */
} GemmPlan;

typedef struct {
    GemmPlan plan;
    float *a, *b, *bias, *c;
} Gemm;

typedef struct {
    int64_t planes, input[2], output[2], kernel[2], stride[2], pad[2];
    int64_t is_max, band_rows, plane_block;
} PoolingPlan;

typedef struct {
    PoolingPlan plan;
    const float *row_sizes, *column_sizes; /* factors of a window's divisor; 0 if it is empty */
    float *input, *output;
    int32_t *winners;
} Pooling;

/* output[b, column, row] = input[b, row, column] */
typedef struct {
    int64_t batch, rows, columns, input_pitch, output_pitch, input_stride, output_stride;
} TranspositionPlan;

typedef struct {
    TranspositionPlan plan;
    float *input, *output;
} Transposition;

/* See Normalize in ir/ops.py. Arrays that are not wanted are NULL; with dx it runs backwards.
 */
typedef struct {
    int64_t images, channels, pixels, channel_block, uses_batch, rectifies;
    float eps;
} NormalizationPlan;

typedef struct {
    NormalizationPlan plan;
    float *x, *y, *standardized, *mean, *variance, *gain, *scale, *shift;
    float *dx, *dy, *scale_diff, *shift_diff;
} Normalization;

/* As Kind in backend/cpu/channels_last/plan.py. */
enum {
    KIND_DIRECT,
    KIND_DOTS,
    KIND_LINES,
    KIND_WINOGRAD,
    KIND_STRIPS,
    KIND_WEIGHTED,
    KIND_MAXIMUM,
    KIND_AVERAGE,
    KIND_LOCAL_RESPONSE,
    KIND_SOFTMAX,
};

/* The assemblers of older compilers lack VNNI and AMX. */
#define KNOWS_NEWER_INSTRUCTIONS (__GNUC__ >= 11 || __clang_major__ >= 12)
enum { MOST_NARROW_DEPTH = 1 << 15, SPARE_NARROW_ROWS = 16 };

/* A way to multiply panels in 16-bit integers, with a scale for each row and each filter. See
   narrow/. `multiply` may read SPARE_NARROW_ROWS past the last row. */
typedef struct {
    const char *name;
    int64_t (*floats)(int64_t depth); /* that a narrowed row takes, or a packed filter */
    void (*narrow)(const float *from, int64_t from_pitch, int64_t rows, int64_t depth, float *to,
                   int64_t to_pitch);
    void (*pack)(const float *panel, int64_t depth, int64_t width, float *to);
    void (*multiply)(const void *panel);
    void (*begin)(void), (*end)(void); /* around a thread's products */
} Scheme;

/* Work on channels-last images, for the kernels in channels_last/. Axes are depth, height and
 * width. */
typedef struct {
    int64_t kind;
    int64_t images, groups, channels, filters; /* the last two are per group */
    int64_t input[3], grid[3], kernel[3], stride[3], pad[3], dilation[3];
    int64_t input_pitch, output_pitch, residual_pitch; /* floats from one pixel to the next */

    /* A transposed convolution is one ordinary convolution for each phase of its stride. Phase r of
       window q is output q * phases + r - crop. Any other has one phase, and its grid as output. */
    int64_t transposed, phases[3], crop[3], output[3];
    int64_t stored_kernel[3]; /* of the weights before they are packed */

    /* Winograd's points along each axis, which are 1 where it is not transformed. The kernel is cut
       into slices, which have slice_taps along each transformed axis, and one along any other. */
    int64_t points[3], slices[3], slice_taps;

    int64_t image_block, row_block, panel_block, depth_block, parts;
    int64_t is_pointwise, shares_transform, packs_late;
    uintptr_t scheme; /* the address of a Scheme, or 0 for products of floats */
    float low, high;  /* results are clamped to these */
    float lrn[3];     /* k, alpha and beta */
} WindowPlan;

typedef struct {
    WindowPlan plan;
    float *input, *weights, *bias, *slopes, *residual, *output;
    float *stored_weights; /* as the blob has them, for the sums that guard.h computes again */
} WindowJob;

enum { MOST_STAGES = 8 };

/* Jobs over 2-D images, of which each reads the one before. See channels_last/bands.h. */
typedef struct {
    int64_t stages, step;
    int64_t held_lines[MOST_STAGES]; /* of each stage's output, at most */
    int64_t reach[MOST_STAGES];      /* the input lines under one window */
    int64_t unit[MOST_STAGES];       /* the output lines that are made together */
} BandsPlan;

typedef struct {
    BandsPlan plan;
    WindowJob jobs[MOST_STAGES];
} Bands;

/* A planar convolution as a product with the matrix of its windows. See unfolded.h. */
typedef struct {
    int64_t direction, images, groups, channels, filters; /* the last two are per group */
    int64_t image[3], grid[3], kernel[3], stride[3], pad[3], dilation[3];
    int64_t image_block, band, channel_block, filter_block, row_block, parts;
    int64_t output_pitch; /* from pixel to pixel if the output is channels-last, and otherwise 0 */
} UnfoldedPlan;

typedef struct {
    UnfoldedPlan plan;
    float *image, *weights, *bias, *output;
} Unfolded;

/* Each function returns 0, or -1 when memory ran out. */
typedef struct {
    const char *name;
    int lanes, tile_rows, tile_vectors;
    int (*sweep_float)(const Pool *, const Sweep *);
    int (*sweep_double)(const Pool *, const Sweep *);
    int (*correlate)(const Pool *, const Correlation *);
    int (*weight_gradient)(const Pool *, const Correlation *);
    int (*dots)(const Pool *, const Dots *);
    int (*pool)(const Pool *, const Pooling *);
    int (*transpose)(const Pool *, const Transposition *);
    int (*pack_weights)(const Pool *, const WindowPlan *, const float *source, float *packed);
    int (*slide_windows)(const Pool *, const WindowJob *);
    int (*slide_bands)(const Pool *, const Bands *);
    int (*convolve_planar)(const Pool *, const WindowJob *);
    int (*convolve_unfolded)(const Pool *, const Unfolded *);
    int (*normalize)(const Pool *, const Normalization *);
    int (*gemm)(const Pool *, const Gemm *);
    int (*winograd_gradient)(const Pool *, const WindowJob *);
    int (*convolve_planes)(const Pool *, const WindowJob *);
    int (*planes_gradient)(const Pool *, const WindowJob *);
} Kernels;

/* The variants that this processor can run, fastest first; NULL after the last. */
const Kernels *supported_kernels(int rank);
/* Those that go with a variant here, in the same way. Asking may enable AMX for the process. */
const Scheme *supported_scheme(const Kernels *variant, int rank);

#endif
