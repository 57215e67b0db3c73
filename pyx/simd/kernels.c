/* The kernels for one instruction set. The build defines ISA (its name), VECTOR_BYTES and
   TILE_VECTORS (2 with sixteen vector registers, 4 with thirty-two). */
#include "kernels.h"

#include "dots.h"
#include "gemm.h"
#include "nchw/depthwise.h"
#include "nchw/direct.h"
#include "nchw/im2col_gemm.h"
#include "nchw/normalize.h"
#include "nchw/pooling.h"
#include "nchw/reordered.h"
#include "nchw/weight_gradient.h"
#include "nhwc/bands_plan.h"
#include "vector_math.h"

#define REAL float
#define MASK int32_t
#include "elementwise.h"
#undef REAL
#undef MASK

#define REAL double
#define MASK int64_t
#include "elementwise.h"

/* Depthwise comes first: where it applies, no other is considered. */
static const Algorithm *const algorithms[] = {
    &depthwise_algorithm, &direct_algorithm,    &dots_algorithm,          &lines_algorithm,
    &winograd4_algorithm, &winograd6_algorithm, &winograd_line_algorithm, NULL,
};

const Isa JOIN(isa, ISA) = {
    .name = QUOTE(ISA),
    .lanes = LANES,
    .tile_rows = TILE_ROWS,
    .tile_vectors = TILE_VECTORS,
    .float32 = &JOIN(float32, ISA),
    .elementwise_float = elementwise_float,
    .elementwise_double = elementwise_double,
    .transpose = transpose,
    .dots = dots,
    .gemm = gemm,
    .nchw_direct = nchw_direct,
    .nchw_direct_gradient = nchw_direct_gradient,
    .nchw_depthwise = nchw_depthwise,
    .nchw_depthwise_gradient = nchw_depthwise_gradient,
    .nchw_im2col_gemm = nchw_im2col_gemm,
    .nchw_reordered = nchw_reordered,
    .nchw_winograd_gradient = nchw_winograd_gradient,
    .nchw_pool = nchw_pool,
    .nchw_normalize = nchw_normalize,
    .reordered_work = reordered_work,
    .block_reordered = block_reordered,
    .nhwc_windows = nhwc_windows,
    .nhwc_bands = nhwc_bands,
    .algorithms = algorithms,
    .block = block_windows,
    .converted_work = converted_work,
    .plan_bands = plan_bands,
};
