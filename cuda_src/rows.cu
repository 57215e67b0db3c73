// Rows taken from a table by their indices, or returned to it. The table is (batch, height, width)
// and the rows (batch, given, width). There is one list of indices, or one for each of the batch.

struct Sizes {
    Divisor height, width, given;
    i64 has_many_lists;

    METHOD unsigned list_of(unsigned batch) const { return has_many_lists ? batch : 0; }
};

// Of one element of the rows.
struct Route {
    unsigned list, row, target, place; // `place` is in the whole table
};

DEVICE Route route(const Sizes &sizes, ReadOnly indices, unsigned index) {
    const unsigned column = take_digit(index, sizes.width), row = take_digit(index, sizes.given);
    const unsigned list = sizes.list_of(index),
                   target = clamped(indices[list * sizes.given + row], sizes.height - 1);
    return {list, row, target, (index * sizes.height + target) * sizes.width + column};
}

// A thread takes four elements, so that their two loads each can overlap.
KERNEL take_rows(i64 count, ReadOnly table, ReadOnly indices, T *rows, Sizes sizes, i64 size) {
    FOR_EACH (first, count) {
        T values[4];
        UNROLLED_FOR (int i = 0; i < 4; i++)
            values[i] =
                table[route(sizes, indices, least<unsigned>(first + i * count, size - 1)).place];
        UNROLLED_FOR (int i = 0; i < 4; i++)
            if (first + i * (unsigned)count < (unsigned)size)
                rows[first + i * (unsigned)count] = values[i];
    }
}

// Putting. Of the rows with one target the last must stay, so they first vie for it.
// `owners` is (lists, height), and starts as zeros.

KERNEL claim_rows(i64 count, ReadOnly indices, int *owners, Sizes sizes) {
    FOR_EACH (index, count) {
        unsigned list = index;
        const int row = take_digit(list, sizes.given);
        atomicMax(owners + list * sizes.height + clamped(indices[index], sizes.height - 1),
                  row + 1);
    }
}

KERNEL put_rows(i64 count, T *table, ReadOnly indices, ReadOnly rows, const int *owners,
                Sizes sizes) {
    FOR_EACH (index, count) {
        const T value = rows[index];
        const Route to = route(sizes, indices, index);
        if (owners[to.list * sizes.height + to.target] == to.row + 1) table[to.place] = value;
    }
}

// Adding. Each list is sorted, so that the rows with one target stand together and in their order.
// A key is a target above a row's number, so no two in a list are equal.

enum { SORTED_TILE = 1024 };

DEVICE unsigned count_below(const u64 *keys, unsigned count, u64 key) {
    unsigned low = 0;
    while (low < count) {
        const unsigned middle = (low + count) / 2;
        if (keys[middle] < key)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

// Where a key goes when its sorted run, whose length is a power of two, merges with the neighbour.
DEVICE unsigned merged_place(const u64 *keys, unsigned count, unsigned run, unsigned place,
                             u64 key) {
    const unsigned own = place & -run, other = least(own ^ run, count);
    return (place & ~run) + count_below(keys + other, least(run, count - other), key);
}

// A block for each tile of each list, and a thread for each key.
KERNEL sort_tiles(i64 count, ReadOnly indices, u64 *keys, Sizes sizes, Divisor tiles) {
    __shared__ u64 tile[SORTED_TILE];
    for (unsigned index = blockIdx.x; index < count; index += gridDim.x) {
        unsigned list = index, place = threadIdx.x;
        const unsigned first = take_digit(list, tiles) * SORTED_TILE,
                       start = list * sizes.given + first;
        const unsigned length = least<unsigned>(sizes.given - first, SORTED_TILE);
        const bool exists = place < length;
        const u64 key =
            exists ? (u64)clamped(indices[start + place], sizes.height - 1) << 32 | (first + place)
                   : 0;
        for (unsigned run = 1; run < length; run *= 2) {
            if (exists) tile[place] = key;
            __syncthreads();
            if (exists) place = merged_place(tile, length, run, place, key);
            __syncthreads();
        }
        if (exists) keys[start + place] = key;
    }
}

KERNEL merge_runs(i64 count, const u64 *keys, u64 *merged, Sizes sizes, i64 run) {
    FOR_EACH (index, count) {
        unsigned list = index;
        const unsigned place = take_digit(list, sizes.given), start = index - place;
        merged[start + merged_place(keys + start, sizes.given, run, place, keys[index])] =
            keys[index];
    }
}

// For each target of each list, where its keys start among all the keys. One more is their end.
KERNEL find_starts(i64 count, const u64 *keys, unsigned *starts, Sizes sizes) {
    FOR_EACH (index, count) {
        unsigned list = index;
        const u64 target = take_digit(list, sizes.height);
        const unsigned start = list * sizes.given;
        starts[index] = start + (target ? count_below(keys + start, sizes.given, target << 32) : 0);
    }
}

// A team for each element of the table.
KERNEL add_rows(Teams teams, int *scratch, T *table, ReadOnly rows, const u64 *__restrict__ keys,
                const unsigned *__restrict__ starts, Sizes sizes) {
    T held;
    unsigned start, end;
    const auto fold_share = [&](unsigned index, const Share &share) {
        unsigned batch = index;
        const unsigned column = take_digit(batch, sizes.width),
                       target = take_digit(batch, sizes.height);
        const unsigned *span = starts + (sizes.list_of(batch) * sizes.height + target);
        const T *from = rows + (batch * sizes.given * sizes.width + column);
        held = table[index];
        start = span[0];
        end = span[1];
        Sum<T> sum;
        const auto load = [&](unsigned at) { return from[(unsigned)keys[at] * sizes.width]; };
        for_each_term<4>({start + share.first, end, share.step}, load,
                         [&](T value) { sum.value += value; });
        return sum;
    };
    fold_in_teams<Sum<T>, MAX_THREADS>(teams, scratch, fold_share,
                                       [&](unsigned index, const Sum<T> &sum) {
                                           if (start < end) table[index] = held + sum.value;
                                       });
}
