/* One variant of the kernels. The build defines VARIANT (its name), VECTOR_BYTES and
   TILE_VECTORS (2 with sixteen vector registers, 4 with thirty-two). */
#include "kernels.h"

#include "correlate.h"
#include "dots.h"
#include "gemm.h"
#include "normalize.h"
#include "channels_last/bands.h"
#include "channels_last/planar.h"
#include "channels_last/winograd_gradient.h"
#include "planes.h"
#include "pooling.h"
#include "unfolded.h"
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
    .name = QUOTE(VARIANT),
    .lanes = LANES,
    .tile_rows = TILE_ROWS,
    .tile_vectors = TILE_VECTORS,
    .sweep_float = sweep_float,
    .sweep_double = sweep_double,
    .correlate = correlate,
    .weight_gradient = weight_gradient,
    .dots = dots,
    .pool = pool_planes,
    .transpose = transpose,
    .pack_weights = pack_weights,
    .slide_windows = slide_windows,
    .slide_bands = slide_bands,
    .convolve_planar = convolve_planar,
    .convolve_unfolded = convolve_unfolded,
    .normalize = normalize,
    .gemm = gemm,
    .winograd_gradient = winograd_gradient,
    .convolve_planes = convolve_planes,
    .planes_gradient = planes_gradient,
};
