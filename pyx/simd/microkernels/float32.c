/* Products in float32, of rows and weights as they are. */
#include "panel.h"

static int64_t as_many(int64_t depth) { return depth; }

static void multiply_floats(const void *panel) { multiply_with(panel, OF_FLOATS); }

const MicroKernel JOIN(float32, ISA) = {
    .name = "float32",
    .input_bits = 32,
    .tile_rows = 1,
    .tile_depth = 1,
    .max_depth = INT64_MAX,
    .floats = as_many,
    .multiply = multiply_floats,
};
