/* A pool whose caller never waits for a worker that has not begun a task, so a busy machine costs
   the missing cores and no more.

   Each thread starts on its own contiguous share of a job's tasks, which keeps a blob in the cache
   that wrote it, and then takes what the others have left. Several callers each post their job in
   a slot of their own. The workers then divide themselves among the slots, and as many of them
   stand back as there are further callers.

   Nothing rests on x86's strong memory order: the atomics are sequentially consistent. A job's
   plain fields are published by is_open, and its results by workers_inside. In two places each
   side writes one flag and then reads the other's, so that at least one sees the other:
   workers_inside against is_open, and sleepers against posted_jobs. */
#include "pool.h"

#include <stdatomic.h>

#include "system.h"

enum {
    LINE = 64,
    OVERREAD = 4 * LINE, /* vector loads may run this far past the end */
    SLOTS = 16,
    SPINS_BETWEEN_YIELDS = 256,
    IDLE_NANOSECONDS = 300000, /* that a worker spins before it sleeps */
};

typedef struct {
    _Alignas(LINE) _Atomic int64_t next;
    int64_t end;
} Share;

typedef struct {
    _Alignas(LINE) atomic_int is_open;
    Task task;
    const void *job;
    char *scratch;
    size_t scratch_bytes;
    uint64_t float_mode;
    int team; /* members, of whom the caller is 0 */
    _Alignas(LINE) atomic_int workers_inside;
    _Alignas(LINE) atomic_int is_taken;
    Share shares[POOL_MAX_THREADS];
} Slot;

static struct {
    Slot slots[SLOTS];
    _Alignas(LINE) atomic_uint posted_jobs;
    atomic_int callers, sleepers, used_slots, workers;
    Bed bed;
} pool;

static atomic_int wanted_threads = 1;

static struct {
    int64_t *entries;
    int64_t count, capacity;
} recording;

typedef struct {
    void *memory;
    size_t bytes;
} Arena;

enum { SCRATCH, WORKSPACE, ARENAS };
static ThreadKey arenas_key;

static void free_arenas(void *owned) {
    Arena *arenas = owned;
    if (!arenas) return;
    for (int i = 0; i < ARENAS; i++) free_aligned(arenas[i].memory);
    free(arenas);
}

static void *reserve(int which, size_t bytes) {
    Arena *arenas = own_value(arenas_key);
    if (!arenas) {
        arenas = calloc(ARENAS, sizeof(Arena));
        if (!arenas) return NULL;
        set_own_value(arenas_key, arenas);
    }
    Arena *arena = &arenas[which];
    if (!arena->memory || arena->bytes < bytes) {
        free_aligned(arena->memory);
        arena->memory = allocate_aligned(LINE, bytes + OVERREAD);
        arena->bytes = bytes;
    }
    return arena->memory;
}

void pool_release(void) {
    Arena *arenas = own_value(arenas_key);
    set_own_value(arenas_key, NULL);
    free_arenas(arenas);
}

static void *workspace(size_t bytes) { return reserve(WORKSPACE, bytes); }

static void relax(unsigned spins) {
    if (spins % SPINS_BETWEEN_YIELDS == 0) yield_thread();
    pause_briefly();
}

/* Whether a core is left for this worker. Workers are numbered from 1. */
static int is_wanted(int member) {
    return member < wanted_threads && member + pool.callers <= wanted_threads;
}

static void drain(Slot *slot, int member) {
    void *scratch = slot->scratch + member * slot->scratch_bytes;
    for (int i = 0; i < slot->team; i++) {
        Share *share = &slot->shares[(member + i) % slot->team];
        while (share->next < share->end) {
            const int64_t index = share->next++;
            if (index < share->end) slot->task(slot->job, index, scratch);
        }
    }
}

static void help(Slot *slot, int member) {
    if (!slot->is_open) return;
    slot->workers_inside++;
    if (slot->is_open && member < slot->team) {
        set_float_mode(slot->float_mode);
        drain(slot, member);
    }
    slot->workers_inside--;
}

static void await_job(int member, unsigned seen) {
    const int64_t bedtime = now_nanoseconds() + IDLE_NANOSECONDS;
    for (unsigned spins = 1; pool.posted_jobs == seen && is_wanted(member); spins++) {
        relax(spins);
        if (spins % SPINS_BETWEEN_YIELDS == 0 && now_nanoseconds() > bedtime) break;
    }
    if (pool.posted_jobs != seen && is_wanted(member)) return;
    lock_bed(&pool.bed);
    pool.sleepers++;
    while (pool.posted_jobs == seen || !is_wanted(member)) sleep_in(&pool.bed);
    pool.sleepers--;
    unlock_bed(&pool.bed);
}

static void work(int member) {
    for (unsigned turn = member;; turn++) {
        const unsigned seen = pool.posted_jobs;
        const int slots = pool.used_slots;
        for (int i = 0; i < slots && is_wanted(member); i++)
            help(&pool.slots[(turn + i) % slots], member);
        await_job(member, seen);
    }
}

/* If the system refuses a thread, the others take its share. */
static void hire(int team) {
    if (pool.workers + 1 >= team) return;
    lock_bed(&pool.bed);
    static ThreadStart starts[POOL_MAX_THREADS];
    for (int member = pool.workers + 1; member < team; member++) {
        starts[member] = (ThreadStart){work, member};
        if (start_thread(&starts[member])) break;
        pool.workers++;
    }
    unlock_bed(&pool.bed);
}

/* NULL if all are taken. */
static Slot *take_slot(void) {
    for (int i = 0; i < SLOTS; i++) {
        if (atomic_exchange(&pool.slots[i].is_taken, 1)) continue;
        int used = pool.used_slots;
        while (used <= i && !atomic_compare_exchange_weak(&pool.used_slots, &used, i + 1)) continue;
        return &pool.slots[i];
    }
    return NULL;
}

static void wake_workers(void) {
    const int awake = pool.workers - pool.sleepers;
    if (!pool.sleepers || !is_wanted(awake + 1)) return; /* no sleeper has a core */
    lock_bed(&pool.bed);
    wake_all(&pool.bed);
    unlock_bed(&pool.bed);
}

static void run_in_slot(Slot *slot, int64_t count) {
    for (int i = 0; i < slot->team; i++) {
        atomic_store_explicit(&slot->shares[i].next, count * i / slot->team, memory_order_relaxed);
        slot->shares[i].end = count * (i + 1) / slot->team;
    }
    slot->is_open = 1;
    pool.posted_jobs++;
    wake_workers();
    drain(slot, 0);
    slot->is_open = 0;
    for (unsigned spins = 1; slot->workers_inside; spins++) relax(spins);
}

static void run_recorded(Task task, const void *job, int64_t count, void *scratch) {
    recording.entries[recording.count++] = count;
    for (int64_t index = 0; index < count; index++) {
        const int64_t start = now_nanoseconds();
        task(job, index, scratch);
        recording.entries[recording.count++] = now_nanoseconds() - start;
    }
}

static int run(Task task, const void *job, int64_t count, size_t scratch_bytes) {
    int team = wanted_threads;
    if (count < team) team = count > 1 ? (int)count : 1;
    scratch_bytes = (scratch_bytes + OVERREAD + LINE - 1) / LINE * LINE;
    char *scratch = reserve(SCRATCH, team * scratch_bytes);
    if (!scratch) return -1;
    if (recording.count + count < recording.capacity) {
        run_recorded(task, job, count, scratch);
        return 0;
    }
    Slot *slot = team > 1 ? take_slot() : NULL;
    if (!slot) {
        for (int64_t index = 0; index < count; index++) task(job, index, scratch);
        return 0;
    }
    slot->task = task;
    slot->job = job;
    slot->scratch = scratch;
    slot->scratch_bytes = scratch_bytes;
    slot->float_mode = float_mode();
    slot->team = team;
    pool.callers++;
    hire(team);
    run_in_slot(slot, count);
    pool.callers--;
    slot->is_taken = 0;
    return 0;
}

int64_t pool_record(int64_t *log, int64_t capacity) {
    const int64_t count = recording.count;
    recording.entries = log;
    recording.count = 0;
    recording.capacity = log ? capacity : 0;
    return count;
}

/* A forked child has none of the parent's workers, and none of its other callers. */
static void forget_threads(void) {
    for (int i = 0; i < pool.used_slots; i++) {
        pool.slots[i].is_open = 0;
        pool.slots[i].workers_inside = 0;
        pool.slots[i].is_taken = 0;
    }
    pool.callers = 0;
    pool.sleepers = 0;
    pool.workers = 0;
    make_bed(&pool.bed);
}

static void initialise(void) {
    make_bed(&pool.bed);
    create_key(&arenas_key, free_arenas);
    call_in_forked_child(forget_threads);
}

const Pool *pool_get(void) {
    static Once once = ONCE_INITIALIZER;
    static const Pool table = {run, workspace};
    run_once(&once, initialise);
    return &table;
}

void pool_set_threads(int count) { wanted_threads = count; }

int pool_threads(void) { return wanted_threads; }
