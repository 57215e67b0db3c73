// Pooling of boxes, and the gradient of their means. BoxPool in ir/ops.py has the rules. A
// generated line in front defines IS_MAX, CHANNELS for each thread of `pool_boxes`, and NEIGHBOURS.

struct Boxes {
    i64 images, height, width, regions, outputs;
    Divisor bin_rows, bin_columns;
    Divisor groups; // into which the outputs are cut

    METHOD unsigned bins() const { return bin_rows * bin_columns; }
};

struct Edges {
    const T *pointers[3]; // the samples, the rows and the columns
};

struct Bin {
    unsigned region, group, number, sample;
    int top, bottom, left, right;

    METHOD int area() const { return most(bottom - top, 0) * most(right - left, 0); }
};

// `index` counts through (regions, groups, bin rows, bin columns).
DEVICE Bin bin_at(const Boxes &boxes, const Edges &edges, unsigned index) {
    const unsigned j = take_digit(index, boxes.bin_columns), i = take_digit(index, boxes.bin_rows);
    Bin bin;
    bin.group = take_digit(index, boxes.groups);
    bin.region = index;
    bin.number = i * boxes.bin_columns + j;
    bin.sample = clamped(edges.pointers[0][index], boxes.images - 1);
    const T *rows = edges.pointers[1] + (index * boxes.bin_rows + i);
    const T *columns = edges.pointers[2] + (index * boxes.bin_columns + j);
    bin.top = clamped(rows[0], boxes.height);
    bin.bottom = clamped(rows[(unsigned)boxes.regions * boxes.bin_rows], boxes.height);
    bin.left = clamped(columns[0], boxes.width);
    bin.right = clamped(columns[(unsigned)boxes.regions * boxes.bin_columns], boxes.width);
    return bin;
}

// A thread loads its channels as vectors, which lie NEIGHBOURS apart.
enum { WIDTH = 16 / sizeof(T), VECTORS = CHANNELS / WIDTH };

struct __align__(16) Vector {
    T at[WIDTH];
};

struct Pixel {
    Vector vectors[VECTORS];
    int place;
};

// The image has been reordered to NHWC, with one more axis in front of H if each bin has channels
// of its own. NEIGHBOURS teams take one bin and a group of channels, so that their loads fill cache
// lines. A team's terms are the bin's rows.
KERNEL pool_boxes(Teams teams, int *scratch, const Vector *__restrict__ image, T *pooled,
                  int *winners, Edges edges, Boxes boxes) {
    typedef Several<Pooled<IS_MAX>, CHANNELS> Folds;
    const unsigned width = boxes.width, depth = boxes.groups * NEIGHBOURS * VECTORS;
    Bin bin;
    unsigned first_vector;
    const auto fold_share = [&](unsigned index, const Share &share) {
        bin = bin_at(boxes, edges, index / NEIGHBOURS);
        first_vector = bin.group * NEIGHBOURS * VECTORS + index % NEIGHBOURS;
        const unsigned plane = IS_MAX ? bin.sample : bin.sample * boxes.bins() + bin.number;
        const Vector *from =
            image + (plane * (unsigned)boxes.height * width * depth + first_vector);
        const unsigned top = bin.top + share.first, columns = most(bin.right - bin.left, 0);
        const unsigned rows = (most<int>(bin.bottom - top, 0) + share.step - 1) / share.step;
        unsigned row_start = top * width + bin.left, column = 0;
        const auto load_next = [&](unsigned) {
            Pixel pixel;
            pixel.place = row_start + column;
            UNROLLED_FOR (int v = 0; v < VECTORS; v++)
                pixel.vectors[v] = (from + pixel.place * depth)[v * NEIGHBOURS];
            if (++column == columns) column = 0, row_start += share.step * width;
            return pixel;
        };
        Folds folds;
        for_each_term<4>({0, rows * columns, 1}, load_next, [&](const Pixel &pixel) {
            UNROLLED_FOR (int c = 0; c < CHANNELS; c++)
                folds.at[c].merge_later({pixel.vectors[c / WIDTH].at[c % WIDTH], pixel.place});
        });
        return folds;
    };
    fold_in_teams<Folds>(teams, scratch, fold_share, [&](unsigned, const Folds &folds) {
        const unsigned outputs = boxes.outputs;
        UNROLLED_FOR (int c = 0; c < CHANNELS; c++) {
            const unsigned output = (first_vector + c / WIDTH * NEIGHBOURS) * WIDTH + c % WIDTH;
            if (output >= outputs) break;
            const unsigned at = (bin.region * outputs + output) * boxes.bins() + bin.number;
            const T value = folds.at[c].value;
            pooled[at] = !bin.area() ? 0 : IS_MAX ? value : value / bin.area();
            if (IS_MAX) winners[at] = folds.at[c].place;
        }
    });
}

// A thread for each gradient, with one output in each group. Each row of the grid takes some of a
// bin's rows.
KERNEL scatter_over_boxes(i64 count, Scatter scatter, ReadOnly gradients, Edges edges,
                          Boxes boxes) {
    const unsigned width = boxes.width, pixels = boxes.height * boxes.width;
    FOR_EACH (index, count) {
        const Bin bin = bin_at(boxes, edges, index);
        const unsigned plane =
            (bin.sample * (unsigned)boxes.outputs + bin.group) * boxes.bins() + bin.number;
        const T share = gradients[index] / most(bin.area(), 1);
        ROLLED_FOR (int y = bin.top + blockIdx.y; y < bin.bottom && share != 0; y += gridDim.y)
            ROLLED_FOR (int x = bin.left; x < bin.right; x++)
                scatter.add(plane * pixels + y * width + x, share);
    }
}
