/* One variant of the kernels. The build defines VARIANT (its name), VECTOR_BYTES and
   TILE_VECTORS (2 with sixteen vector registers, 4 with thirty-two). */
#include "kernels.h"

#include "correlate.h"
#include "dots.h"
#include "gemm.h"
#include "normalize.h"
#include "channels_last/neighbours.h"
#include "channels_last/planar.h"
#include "channels_last/winograd_gradient.h"
#include "pooling.h"
#include "vector_math.h"
#include "weight_gradient.h"

#define REAL float
#define MASK int32_t
#include "sweep.h"
#undef REAL
#undef MASK

#define REAL double
#define MASK int64_t
#include "sweep.h"

const Kernels JOIN(kernels, VARIANT) = {
    QUOTE(VARIANT), LANES, TILE_ROWS, TILE_VECTORS, sweep_float, sweep_double, correlate, weight_gradient, dots, pool_planes,
    transpose, pack_weights, convolve_channels_last, convolve_planar, visit_neighbours, normalize, gemm, winograd_gradient,
};
