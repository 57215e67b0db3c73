/* A pool whose caller never waits for a worker that has not begun a task, so a busy machine costs
   the missing cores and no more.

   Each thread starts on its own contiguous share of a job's tasks, which keeps a blob in the cache
   that wrote it, and then takes what the others have left. It then goes on to the next job that
   was posted with that one. Several callers each post their jobs in a slot of their own. The
   workers then divide themselves among the slots, and as many of them stand back as there are
   further callers.

   Nothing rests on x86's strong memory order: the atomics are sequentially consistent. A job's
   plain fields are published by is_open, and its results by workers_inside. In two places each
   side writes one flag and then reads the other's, so that at least one sees the other:
   workers_inside against is_open, and sleepers against posted_jobs. */
#include "pool.h"

#include <stdatomic.h>

#include "../system.h"

enum {
    SLOTS = 16,
    SPINS_BETWEEN_YIELDS = 256,
    IDLE_NANOSECONDS = 300000, /* that a worker spins before it sleeps */
};

typedef struct {
    _Alignas(CACHE_LINE) _Atomic int64_t next;
    int64_t end;
} Share;

typedef struct {
    _Alignas(CACHE_LINE) atomic_int is_open;
    Job *jobs;
    int count;
    Team team; /* the caller is member 0 */
    uint64_t float_mode;
    _Alignas(CACHE_LINE) atomic_int workers_inside;
    _Alignas(CACHE_LINE) atomic_int is_taken;
    Share shares[POOL_MAX_JOBS * POOL_MAX_THREADS]; /* [job][member] */
} Slot;

static struct {
    Slot slots[SLOTS];
    _Alignas(CACHE_LINE) atomic_uint posted_jobs;
    atomic_int callers, sleepers, used_slots, workers;
    Bed bed;
} pool;

static atomic_int wanted_threads = 1;

static struct {
    int64_t *entries;
    int64_t count, capacity;
} recording;

static void relax(unsigned spins) {
    if (spins % SPINS_BETWEEN_YIELDS == 0) yield_thread();
    pause_briefly();
}

/* Whether a core is left for this worker. Workers are numbered from 1. */
static int is_wanted(int member) {
    return member < wanted_threads && member + pool.callers <= wanted_threads;
}

static void enter_float_mode(uint64_t callers_mode, const Job *job) {
    set_float_mode(job->keeps_denormals ? callers_mode : callers_mode | FLUSHES_DENORMALS);
}

static void drain(Slot *slot, int number, int member) {
    const Job *job = &slot->jobs[number];
    const int threads = slot->team.threads;
    void *scratch = slot->team.scratch + member * slot->team.scratch_bytes;
    enter_float_mode(slot->float_mode, job);
    for (int i = 0; i < threads; i++) {
        Share *share = &slot->shares[number * threads + (member + i) % threads];
        while (share->next < share->end) {
            const int64_t index = share->next++;
            if (index < share->end) job->task(job->arguments, index, scratch);
        }
    }
}

static void help(Slot *slot, int member) {
    if (!slot->is_open) return;
    slot->workers_inside++;
    if (slot->is_open && member < slot->team.threads)
        for (int number = 0; number < slot->count; number++) drain(slot, number, member);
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

/* Adds to the job the time since `*before`. */
static void charge(Job *job, int64_t *before) {
    const int64_t now = now_nanoseconds();
    job->nanoseconds += now - *before;
    *before = now;
}

static void run_in_slot(Slot *slot) {
    const int threads = slot->team.threads;
    int64_t clock = now_nanoseconds();
    for (int number = 0; number < slot->count; number++)
        for (int member = 0; member < threads; member++) {
            Share *share = &slot->shares[number * threads + member];
            const int64_t tasks = slot->jobs[number].count;
            atomic_store_explicit(&share->next, tasks * member / threads, memory_order_relaxed);
            share->end = tasks * (member + 1) / threads;
        }
    slot->is_open = 1;
    pool.posted_jobs++;
    wake_workers();
    for (int number = 0; number < slot->count; number++) {
        if (number) charge(&slot->jobs[number - 1], &clock);
        drain(slot, number, 0);
    }
    slot->is_open = 0;
    for (unsigned spins = 1; slot->workers_inside; spins++) relax(spins);
    charge(&slot->jobs[slot->count - 1], &clock);
}

static void run_alone(Job *jobs, int count, void *scratch, int64_t *log) {
    const uint64_t callers_mode = float_mode();
    int64_t clock = now_nanoseconds();
    for (Job *job = jobs; job < jobs + count; job++) {
        enter_float_mode(callers_mode, job);
        for (int64_t index = 0; index < job->count; index++) {
            const int64_t start = log ? now_nanoseconds() : 0;
            job->task(job->arguments, index, scratch);
            if (log) *log++ = now_nanoseconds() - start;
        }
        charge(job, &clock);
    }
}

/* Where the tasks' times go, or NULL if none are being recorded. */
static int64_t *open_record(int64_t tasks) {
    if (recording.count + tasks >= recording.capacity) return NULL;
    int64_t *entry = recording.entries + recording.count;
    recording.count += 1 + tasks;
    *entry = tasks;
    return entry + 1;
}

int64_t pool_run(Job *jobs, int64_t first, int64_t end, Team team) {
    const uint64_t callers_mode = float_mode();
    int64_t tasks = jobs[first].count;
    int count = 1;
    while (count < POOL_MAX_JOBS && first + count < end && jobs[first + count].waits_for < first)
        tasks += jobs[first + count++].count;
    if (tasks < team.threads) team.threads = (int)tasks;
    int64_t *log = open_record(tasks);
    Slot *slot = team.threads > 1 && !log ? take_slot() : NULL;
    if (slot) {
        slot->jobs = jobs + first;
        slot->count = count;
        slot->team = team;
        slot->float_mode = callers_mode;
        pool.callers++;
        hire(team.threads);
        run_in_slot(slot);
        pool.callers--;
        slot->is_taken = 0;
    } else {
        run_alone(jobs + first, count, team.scratch, log);
    }
    set_float_mode(callers_mode);
    return first + count;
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

void pool_initialise(void) {
    make_bed(&pool.bed);
    call_in_forked_child(forget_threads);
}

void pool_set_threads(int count) { wanted_threads = count; }

int pool_threads(void) { return wanted_threads; }
