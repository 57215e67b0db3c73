// Many terms folded into each of some results, in parallel and in a fixed order: the same launch
// always gives the same bits. A result's team is `lanes` threads in each row of the grid. A row
// folds a part of the terms, and the block that finishes last folds the parts.
//
// A fold's value is a structure that starts out as the fold of no terms, and has `merge`.

enum { WARP = 32, MAX_THREADS = 256 };

// A team's lanes lie 2^step_bits threads apart: side by side, or as far apart as can be.
struct Teams {
    i64 results, terms, lane_bits, step_bits;
};

// The terms of one thread.
struct Share {
    unsigned first, end, step;
};

// Calls use(prepare(term)) in the order of the terms. A whole batch is prepared first, so that the
// thread waits for memory once for it.
template <int BATCH, class Prepare, class Use>
DEVICE void for_each_term(Share share, Prepare prepare, Use use) {
    ROLLED_FOR (; share.first + (BATCH - 1) * share.step < share.end;
                share.first += BATCH * share.step) {
        decltype(prepare(0)) prepared[BATCH];
        UNROLLED_FOR (int i = 0; i < BATCH; i++)
            prepared[i] = prepare(share.first + i * share.step);
        UNROLLED_FOR (int i = 0; i < BATCH; i++) use(prepared[i]);
    }
    if constexpr (BATCH > 1) for_each_term<BATCH / 2>(share, prepare, use);
}

template <class Number> struct Sum {
    Number value = 0;

    METHOD void merge(const Sum &other) { value += other.value; }
};

// A window's sum, or its maximum as Caffe takes it: the first of equal ones, and never a NaN.
template <bool TAKES_MAXIMUM> struct Pooled {
    T value = TAKES_MAXIMUM ? -3.402823466e38f : 0;
    int place = -1;

    METHOD void merge_later(const Pooled &later) {
        if (!TAKES_MAXIMUM)
            value += later.value;
        else if (later.value > value)
            *this = later;
    }
    METHOD void merge(const Pooled &other) {
        if (TAKES_MAXIMUM && other.value == value && other.place < place)
            *this = other;
        else
            merge_later(other);
    }
};

template <class V, int COUNT> struct Several {
    V at[COUNT];

    METHOD void merge(const Several &other) {
        UNROLLED_FOR (int i = 0; i < COUNT; i++) at[i].merge(other.at[i]);
    }
};

// Values pass between threads as 32-bit words.
template <class V> struct Words {
    enum { COUNT = sizeof(V) / sizeof(int) };

    template <class Read> DEVICE V load(Read read) {
        int words[COUNT];
        UNROLLED_FOR (int i = 0; i < COUNT; i++) words[i] = read(i);
        V value;
        memcpy(&value, words, sizeof value);
        return value;
    }
    DEVICE int of(const V &value, int i) {
        int word;
        memcpy(&word, (const char *)&value + i * sizeof word, sizeof word);
        return word;
    }
    DEVICE void store(volatile int *words, const V &value) {
        UNROLLED_FOR (int i = 0; i < COUNT; i++) words[i] = of(value, i);
    }
};

// Every thread of the block must call it. The result is valid in lane 0.
template <int MAX_STEP, class V>
DEVICE void fold_lanes(V &value, unsigned lane, unsigned lanes, unsigned step) {
    const unsigned span = lanes * step;
    ROLLED_FOR (unsigned away = step; away < least<unsigned>(span, WARP); away *= 2)
        value.merge(Words<V>::load(
            [&](int i) { return __shfl_xor_sync(~0u, Words<V>::of(value, i), away); }));
    if (lanes == 1 || span <= WARP) return;

    enum { PER_WARP = MAX_STEP < WARP ? MAX_STEP : WARP }; // teams that can meet in one warp
    __shared__ int slots[MAX_THREADS / WARP][PER_WARP][Words<V>::COUNT];
    const unsigned warp = threadIdx.x / WARP, seat = threadIdx.x % WARP,
                   warps = most<unsigned>(step / WARP, 1);
    if (seat < step) Words<V>::store(slots[warp][seat], value);
    __syncthreads();
    ROLLED_FOR (unsigned away = warps; away < span / WARP && lane == 0; away += warps)
        value.merge(Words<V>::load([&](int i) { return slots[warp + away][seat][i]; }));
    __syncthreads(); // the next call writes the same slots
}

// True in the whole block if the other rows of the grid have been here. Tickets end as 0.
DEVICE bool is_last_to_arrive(int *ticket) {
    __shared__ bool is_last;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) {
        is_last = atomicAdd(ticket, 1) == (int)gridDim.y - 1;
        if (is_last) *ticket = 0;
    }
    __syncthreads();
    __threadfence();
    return is_last;
}

// `fold_share(result, share)` gives one thread's value, and `store(result, value)` takes the
// team's. With several rows, `scratch` holds a ticket for each result, and then [result][row] of
// values.
template <class V, int MAX_STEP = 1, class FoldShare, class Store>
DEVICE void fold_in_teams(const Teams &teams, int *scratch, FoldShare fold_share, Store store) {
    const unsigned results = teams.results, lane_bits = teams.lane_bits, lanes = 1 << lane_bits;
    const unsigned step_bits = MAX_STEP > 1 ? teams.step_bits : 0, step = 1 << step_bits;
    const unsigned lane = threadIdx.x >> step_bits & (lanes - 1),
                   per_block = blockDim.x >> lane_bits;
    const unsigned team = step_bits ? threadIdx.x & (step - 1) : threadIdx.x >> lane_bits;
    const Share share = {blockIdx.y * lanes + lane, (unsigned)teams.terms, gridDim.y * lanes};
    ROLLED_FOR (unsigned first = blockIdx.x * per_block; first < results;
                first += gridDim.x * per_block) {
        const unsigned result = first + team;
        const bool exists = result < results;
        V value;
        if (exists) value = fold_share(result, share);
        fold_lanes<MAX_STEP>(value, lane, lanes, step);
        if (gridDim.y > 1) {
            volatile int *parts = scratch + results + result * gridDim.y * Words<V>::COUNT;
            if (exists && lane == 0) Words<V>::store(parts + blockIdx.y * Words<V>::COUNT, value);
            if (!is_last_to_arrive(scratch + first)) continue;
            value = V();
            const auto load_part = [&](unsigned part) {
                return Words<V>::load([&](int i) { return parts[part * Words<V>::COUNT + i]; });
            };
            for_each_term<sizeof(V) <= 8 ? 4 : 1>({lane, exists ? gridDim.y : 0, lanes}, load_part,
                                                  [&](const V &part) { value.merge(part); });
            fold_lanes<MAX_STEP>(value, lane, lanes, step);
        }
        if (exists && lane == 0) store(result, value);
    }
}
