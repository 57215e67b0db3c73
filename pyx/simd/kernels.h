/* What the vector kernels take. kernels.c is compiled once for each instruction set.

   Nothing here is validated. Each plan's comment ends with its kernel's operands, in their order.
   Sizes and strides count elements. */
#ifndef PYCAFFE_LITE_KERNELS_H
#define PYCAFFE_LITE_KERNELS_H

#include "../runtime/jobs.h"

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

/* A formula evaluated over a nest of loops. The innermost body is one block of rows x columns.
   Operands: the inputs, then the outputs. */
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
    const int32_t *code; /* opcode, target, three sources; then the register of each output */
    const double *constant_values;
    /* Each loop's count. Then the strides, as [loop, then row, then column][operand]. */
    int64_t nest[];
} ElementwisePlan;

/* A convolution or its transpose over a grid of depth x height x width points. See
   backend/cpu/conv/taps.py for the terms.
   Operands: input, output, weights, bias; then the four tables of nchw/stage.h. */
typedef struct {
    int64_t images, groups, channels, filters; /* the last two are per group */
    int64_t input[3], output[3], grid[3], step[3], phases[3], lanes[3];
    int64_t tile_images, tile_rows, tile_columns, halo_rows, halo_columns;
    int64_t plane, sums_stride, taps;
    int64_t group_block, filter_block, channel_block, parts;
    int64_t transposed;
    float low; /* results are no lower */
} DirectPlan;

/* c[i, j] = bias[j] + a[i, :] . b[j, :]. Operands: a, b, bias, c. */
typedef struct {
    int64_t m, n, k, a_stride, b_stride, c_stride, m_block, n_block, k_block, accumulate;
} DotsPlan;

/* c[i] = a @ b[i] + a bias for each row; with sums_batch, c = the sum of a[i] @ b[i]. c is dense.
   Operands: a, b, bias, c. */
typedef struct {
    int64_t batch, m, n, k, a_stride, b_stride, a_batch_stride, b_batch_stride;
    int64_t a_transposed, b_transposed, sums_batch, accumulate;
    int64_t m_block, row_block, k_block, column_pieces, parts;
    float low; /* results are no lower */
} GemmPlan;

/* Operands: input, output, winners; then the sizes of the windows' rows, and of their columns. */
typedef struct {
    int64_t planes, input[2], output[2], kernel[2], stride[2], pad[2];
    int64_t is_max, band_rows, plane_block;
} PoolingPlan;

/* output[b, column, row] = input[b, row, column]. Operands: input, output. */
typedef struct {
    int64_t batch, rows, columns, input_stride, output_stride;
    int64_t input_batch_stride, output_batch_stride;
} TranspositionPlan;

/* See Normalize in ir/ops.py. Operands: as in nchw/normalize.h. */
typedef struct {
    int64_t images, channels, pixels, channel_block, uses_batch, rectifies;
    float eps;
} NormalizationPlan;

/* As Direction in ir/ops.py. */
enum { FORWARD, BACKWARD_DATA, BACKWARD_WEIGHTS };

/* See nchw/im2col_gemm.h. Operands: image, output, weights, bias. */
typedef struct {
    int64_t direction, images, groups, channels, filters; /* the last two are per group */
    int64_t image[3], grid[3], kernel[3], stride[3], pad[3], dilation[3];
    int64_t image_block, band, channel_block, filter_block, row_block, parts;
    int64_t output_stride; /* from pixel to pixel if the output is NHWC, and otherwise 0 */
} Im2colPlan;

/* Multiplies rows by a panel of weights: see microkernels/panel.h. One whose input is not float32
   has `load` and `pack`, which convert the rows and the weights. */
typedef struct {
    const char *name;
    int64_t input_bits;
    int64_t tile_rows, tile_depth; /* it works on whole multiples, and may read that many rows */
    int64_t max_depth;
    int64_t (*floats)(int64_t depth); /* the room that a loaded row takes, or a packed filter */
    void (*load)(const float *from, int64_t from_stride, int64_t rows, int64_t depth, float *to,
                 int64_t to_stride);
    void (*pack)(const float *panel, int64_t depth, int64_t width, float *to);
    void (*multiply)(const void *panel);
    void (*begin)(void), (*end)(void); /* around a thread's products, unless NULL */
} MicroKernel;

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

/* The operands of a WindowPlan. The stored weights are as the blob has them, without the scale. */
enum { INPUT, OUTPUT, WEIGHTS, BIAS, SLOPES, RESIDUAL, STORED_WEIGHTS, SCALE, WINDOW_OPERANDS };

/* Work on NHWC images, for the kernels in nhwc/. Axes are depth, height and width. */
typedef struct {
    int64_t kind;
    int64_t images, groups, channels, filters; /* the last two are per group */
    int64_t input[3], grid[3], kernel[3], stride[3], pad[3], dilation[3];
    int64_t input_stride, output_stride, residual_stride; /* from one pixel to the next */

    /* A transposed convolution is one plain convolution for each phase of its stride. Phase r of
       window q is output q * phases + r - crop. Any other has one phase, and its grid as output. */
    int64_t transposed, phases[3], crop[3], output[3];
    int64_t stored_kernel[3];
    int64_t trimmed[3]; /* stored taps at each end that only meet the padding, and are left out */

    /* Winograd's points along each axis, which are 1 where it is not transformed. The kernel is cut
       into slices, which have slice_taps along each transformed axis, and one along any other. */
    int64_t points[3], slices[3], slice_taps;

    int64_t image_block; /* images that are reordered together, for an NCHW caller */
    int64_t row_block;   /* windows in a task; or Winograd's tiles, or the lines of strips */
    int64_t panel_block; /* panels in a task */
    int64_t depth_block; /* floats of a row at once; or channels, where no rows are gathered */
    int64_t parts;       /* of a weight gradient's sum */
    int64_t is_pointwise, shares_transform, splits_points, packs_late;
    int64_t prefetches; /* its images, since they do not stay in L2 */
    const MicroKernel *micro_kernel;
    float low, high; /* results are clamped to these */
    float lrn[3];    /* k, alpha and beta */
} WindowPlan;

enum { MAX_STAGES = 8 };

/* Stages over 2-D images, of which each reads the one before. See nhwc/bands.h.
   Operands: those of each stage in turn. */
typedef struct {
    int64_t count;
    int64_t step;                   /* the last stage's output lines in a task */
    int64_t held_lines[MAX_STAGES]; /* of each stage's output, at most */
    WindowPlan stages[MAX_STAGES];
} BandsPlan;

typedef struct {
    int64_t l1, l2, l3; /* in floats */
    int64_t threads;
} Hardware;

/* As Work in backend/cpu/costs.py, which explains the fields. */
typedef struct {
    double products, vectors, scalars, loops, weights, streamed, transposed, calls;
} Work;

/* A way to convolve NHWC images. */
typedef struct {
    const char *name;
    int is_exact; /* whether each result is a plain sum of products */
    /* Makes the plan its own. Returns 0 if it cannot do it with the plan's micro-kernel. */
    int (*adopt)(WindowPlan *, const Hardware *);
    Work (*work)(const WindowPlan *, const Hardware *); /* as if in float32 */
    int64_t (*packed_floats)(const WindowPlan *);
    Kernel pack; /* writes the WEIGHTS from the STORED_WEIGHTS and the SCALE */
} Algorithm;

typedef struct {
    const char *name;
    int lanes, tile_rows, tile_vectors;
    const MicroKernel *float32;
    Kernel elementwise_float, elementwise_double, transpose, dots, gemm;

    Kernel nchw_direct, nchw_direct_gradient, nchw_depthwise, nchw_depthwise_gradient;
    Kernel nchw_im2col_gemm, nchw_reordered, nchw_winograd_gradient, nchw_pool, nchw_normalize;
    /* Both take an adopted plan and a direction. */
    Work (*reordered_work)(const WindowPlan *, const Algorithm *, int, const Hardware *);
    void (*block_reordered)(WindowPlan *, int, const Hardware *);

    Kernel nhwc_windows, nhwc_bands;
    const Algorithm *const *algorithms; /* NULL after the last */
    void (*block)(WindowPlan *, const Hardware *);
    /* Of the plan's micro-kernel, from the work in float32 and the micro-kernel's costs. */
    Work (*converted_work)(const WindowPlan *, Work, double product_cost, double result_cost);
    /* For the plan's stages. Returns 0 if they cannot run together, or would be no faster. */
    int (*plan_bands)(BandsPlan *, const Hardware *, int is_forced);
} Isa;

/* The instruction sets that this processor runs, fastest first; NULL after the last. */
const Isa *supported_isa(int rank);
/* Those that go with it here, with float32 first. Asking for more may enable AMX in the process. */
const MicroKernel *supported_micro_kernel(const Isa *isa, int rank);

#endif
