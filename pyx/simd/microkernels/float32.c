/* Products in float32, of rows and weights as they are. */
#include "panel.h"

static int64_t as_many(int64_t depth) { return depth; }

#if IS_NEON
/* With four lanes a tile is soon done, and a shallow one spends much of its time in being set up.
   So the usual tiles have a loop of their own. They sum in the same order as any other. */
static int is_plain(const Panel *panel) {
    const Epilogue *epilogue = panel->epilogue;
    if (epilogue && (epilogue->residual || epilogue->slopes)) return 0;
    return panel->columns == PANEL && !panel->resumes && !panel->row_bias;
}

/* A regular depth is one run, of whole pairs of rounds. */
INLINE void multiply_plain_tiles(const Panel panel, const Epilogue epilogue, int64_t first,
                                 int64_t end, const int is_regular, const int fetches) {
    const int rows = TILE_ROWS;
    const int vectors = TILE_VECTORS;
    const int64_t steps = panel.depth & -LANE_STEPS;
    const float *a[TILE_ROWS];
    float *c = panel.c + first * panel.c_stride;
    intptr_t lead = lead_of_tile(&panel, first);
    UNROLLED_FOR (int r = 0; r < rows; r++) a[r] = panel.a + (first + r) * panel.a_stride;
    for (int64_t row = first; row < end; row += rows) {
        Totals totals;
        const float *b = panel.b;
        UNROLLED_FOR (int r = 0; r < rows; r++) {
            load_two(totals[r], epilogue.bias);
            load_two(totals[r] + 2, epilogue.bias + 2 * LANES);
        }
        for (int64_t run = 0; run <= (is_regular ? 0 : panel.further_runs); run++) {
            const int64_t start = run * panel.run_stride;
            add_by_lanes(totals, a, start, b, steps, fetches ? lead : 0, rows, vectors,
                         is_regular ? 2 : 1, 0);
            for (int64_t k = steps; !is_regular && k < panel.depth; k++)
                add_products(totals, a, start + k, b + k * PANEL, rows, vectors);
            b += panel.depth * PANEL;
        }
        apply_to_tile(totals, &epilogue, 0, rows, vectors);
        UNROLLED_FOR (int r = 0; r < rows; r++) {
            UNROLLED_FOR (int v = 0; v < vectors; v++) store(c + v * LANES, totals[r][v]);
            c += panel.c_stride;
            a[r] += rows * panel.a_stride;
        }
        lead += CACHE_LINE;
    }
}

NOINLINE void multiply_rest(const Panel *panel, int64_t first) {
    Panel rest = *panel;
    rest.a += first * rest.a_stride;
    rest.c += first * rest.c_stride;
    rest.rows -= first;
    multiply_with(&rest, OF_FLOATS);
}

static void multiply_floats(const void *untyped) {
    static const float no_bias[PANEL];
    const Panel *panel = untyped;
    const int64_t whole = is_plain(panel) ? panel->rows & -TILE_ROWS : 0;
    const int64_t fetching = min64(whole, 2 * FETCHING_TILES * TILE_ROWS);
    const Epilogue *given = panel->epilogue;
    const Epilogue epilogue = {.bias = given ? given->bias : no_bias,
                               .low = given ? given->low : -INFINITY,
                               .high = given ? given->high : INFINITY};
    if (panel->further_runs || panel->depth % (2 * LANE_STEPS)) {
        multiply_plain_tiles(*panel, epilogue, 0, whole, 0, 0);
    } else {
        multiply_plain_tiles(*panel, epilogue, 0, fetching, 1, 1);
        multiply_plain_tiles(*panel, epilogue, fetching, whole, 1, 0);
    }
    if (whole < panel->rows) multiply_rest(panel, whole);
}
#else
static void multiply_floats(const void *panel) { multiply_with(panel, OF_FLOATS); }
#endif

const MicroKernel JOIN(float32, ISA) = {
    .name = "float32",
    .input_bits = 32,
    .tile_rows = 1,
    .tile_depth = 1,
    .max_depth = INT64_MAX,
    .floats = as_many,
    .multiply = multiply_floats,
};
