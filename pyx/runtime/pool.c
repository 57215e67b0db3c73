/* A pool whose caller never waits for a worker that has not begun a task, so a busy machine costs
   the missing cores and no more.

   A caller posts its table of jobs in a slot of its own, and works on it as schedule.h says. The
   workers divide themselves among the slots, and as many of them stand back as there are further
   callers.

   Nothing rests on x86's strong memory order. A table's plain fields are published by open_to.
   In two places each side writes one flag and then reads the other's, so that at least one sees
   the other: is_inside against open_to, and sleepers against news. */
#include "pool.h"

#include <stdlib.h>

#include "schedule.h"

enum {
    SLOTS = 16,
    SPINS_BETWEEN_YIELDS = 256,
    IDLE_NANOSECONDS = 300000,         /* that a worker spins before it sleeps */
    INTERRUPT_NANOSECONDS = 100000000, /* between looks for Ctrl-C */
};

typedef struct {
    _Alignas(CACHE_LINE) atomic_int is_inside;
} Member;

typedef struct {
    _Alignas(CACHE_LINE) atomic_int open_to; /* this many members; 0 once the table is done */
    Table table;
    _Alignas(CACHE_LINE) atomic_int is_taken;
    char *counters;
    size_t counter_bytes;
    Member members[POOL_MAX_THREADS];
} Slot;

static struct {
    Slot slots[SLOTS];
    _Alignas(CACHE_LINE) atomic_uint news; /* changes when a sleeper may find work */
    atomic_int callers, sleepers, used_slots, workers;
    Bed bed;
} pool;

static atomic_int wanted_threads = 1;
static int runs_latest_first;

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

/* After a table was posted or a job may have ended. */
static void announce(void) {
    pool.news++;
    const int awake = pool.workers - pool.sleepers;
    if (!pool.sleepers || !is_wanted(awake + 1)) return; /* no sleeper has a core */
    lock_bed(&pool.bed);
    wake_all(&pool.bed);
    unlock_bed(&pool.bed);
}

/* Returns whether it found work. */
static int help(Slot *slot, Cursor *cursor) {
    if (cursor->member >= slot->open_to) return 0;
    int has_worked = 0;
    slot->members[cursor->member].is_inside = 1;
    if (cursor->member < slot->open_to) {
        if (cursor->epoch != slot->table.epoch) cursor->first = 0;
        cursor->epoch = slot->table.epoch;
        cursor->last_job = NULL;
        while (slot->open_to && is_wanted(cursor->member) &&
               run_ready_tasks(&slot->table, cursor)) {
            has_worked = 1;
            if (pool.sleepers) announce();
        }
    }
    slot->members[cursor->member].is_inside = 0;
    return has_worked;
}

static void sleep_until_news(int member, unsigned seen) {
    lock_bed(&pool.bed);
    pool.sleepers++;
    while (pool.news == seen || !is_wanted(member)) sleep_in(&pool.bed);
    pool.sleepers--;
    unlock_bed(&pool.bed);
}

static void work(int member) {
    Cursor cursors[SLOTS];
    int64_t bedtime = 0;
    for (int i = 0; i < SLOTS; i++) cursors[i] = (Cursor){.member = member};
    for (unsigned spins = 1;; spins++) {
        const unsigned seen = pool.news;
        const int slots = pool.used_slots;
        for (int i = 0; i < slots && is_wanted(member); i++) {
            const int number = (member + i) % slots;
            if (help(&pool.slots[number], &cursors[number])) bedtime = 0;
        }
        relax(spins);
        if (is_wanted(member) && spins % SPINS_BETWEEN_YIELDS) continue;
        if (!bedtime) bedtime = now_nanoseconds() + IDLE_NANOSECONDS;
        if (is_wanted(member) && now_nanoseconds() < bedtime) continue;
        sleep_until_news(member, seen);
        bedtime = 0;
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

/* The caller's time. */
typedef struct {
    int64_t now, next_look;
    int (*is_interrupted)(void);
} Clock;

/* Adds to the job the time since the last call. Returns whether to stop. */
static int charge(const Table *table, Cursor *cursor, Job *job, Clock *clock) {
    const int64_t now = now_nanoseconds();
    job->nanoseconds += now - clock->now;
    clock->now = now;
    if (now < clock->next_look || !clock->is_interrupted) return 0;
    clock->next_look = now + INTERRUPT_NANOSECONDS;
    set_float_mode(table->float_mode); /* a signal's handler may run */
    cursor->last_job = NULL;
    return clock->is_interrupted();
}

/* Gives the jobs their counters, and the table a new epoch. Returns 0 if there is no memory. */
static int open_table(Slot *slot, const Table *table) {
    uint64_t epoch = slot->table.epoch + EPOCH_STEP;
    size_t bytes = CACHE_LINE;
    for (int64_t i = 0; i < table->count; i++)
        bytes += counter_bytes(&table->jobs[i], table->team.threads);
    if (bytes > slot->counter_bytes || !epoch) {
        free(slot->counters);
        slot->counters = calloc(bytes, 1);
        slot->counter_bytes = slot->counters ? bytes : 0;
        if (!slot->counters) return 0;
        if (!epoch) epoch = EPOCH_STEP;
    }
    char *next = (char *)in_lines((size_t)slot->counters);
    for (int64_t i = 0; i < table->count; i++) {
        table->jobs[i].counters = next;
        next += counter_bytes(&table->jobs[i], table->team.threads);
    }
    slot->table = *table;
    slot->table.epoch = epoch;
    slot->open_to = table->team.threads;
    return 1;
}

static int run_together(Slot *slot, Clock *clock) {
    const Table *table = &slot->table;
    Cursor cursor = {0};
    int is_stopped = 0;
    while (runs_latest_first && run_latest_task(table, &cursor, cursor.first, 0)) continue;
    pool.callers++;
    hire(table->team.threads);
    announce();
    for (unsigned spins = 1; cursor.first < table->count && !is_stopped; spins++) {
        const int64_t awaited = cursor.first;
        Job *job = run_ready_tasks(table, &cursor);
        if (job && pool.sleepers) announce();
        if (!job) relax(spins);
        is_stopped = charge(table, &cursor, job ? job : &table->jobs[awaited], clock);
    }
    slot->open_to = 0;
    for (int member = 1; member < table->team.threads; member++)
        for (unsigned spins = 1; slot->members[member].is_inside; spins++) relax(spins);
    pool.callers--;
    return is_stopped;
}

static void record(int64_t entry) {
    if (recording.count < recording.capacity) recording.entries[recording.count] = entry;
    recording.count++;
}

static void record_task(const Job *job, int64_t task, int64_t *clock) {
    const int64_t now = now_nanoseconds();
    record(now - *clock);
    *clock = now;
    for (int k = 0; job->follows >> k; k++) {
        if (!(job->follows >> k & 1)) continue;
        const TaskSet needed = needed_tasks(job - 1 - k, job->lines_read(job->arguments, task));
        record(needed.first);
        record(needed.count);
        record(needed.step);
        record(needed.repeats);
    }
}

static int run_alone(const Table *table, Clock *clock) {
    Cursor cursor = {0};
    for (Job *job = table->jobs; job < table->jobs + table->count; job++) {
        int64_t recorded_until = clock->now;
        if (recording.entries) {
            record(job->count);
            record(job == table->jobs ? UINT32_MAX : job->waits_for);
            record(job->follows);
        }
        for (int64_t task = 0; task < job->count; task++) {
            run_task(table, &cursor, job, task);
            if (recording.entries) record_task(job, task, &recorded_until);
        }
        if (charge(table, &cursor, job, clock)) return 1;
    }
    return 0;
}

int pool_run(Job *jobs, int64_t count, Team team, int (*is_interrupted)(void)) {
    const Table table = {.jobs = jobs, .count = count, .team = team, .float_mode = float_mode()};
    Clock clock = {.now = now_nanoseconds(), .is_interrupted = is_interrupted};
    int is_divided = 0;
    clock.next_look = clock.now + INTERRUPT_NANOSECONDS;
    for (int64_t number = 0; number < count; number++) {
        settle_dependencies(jobs, number);
        jobs[number].nanoseconds = 0;
        is_divided |= jobs[number].count > 1;
    }
    Slot *slot = is_divided && team.threads > 1 && !recording.entries ? take_slot() : NULL;
    const int is_posted = slot && open_table(slot, &table);
    const int is_stopped = is_posted ? run_together(slot, &clock) : run_alone(&table, &clock);
    if (slot) slot->is_taken = 0;
    set_float_mode(table.float_mode);
    return is_stopped ? -1 : 0;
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
        pool.slots[i].open_to = 0;
        memset(pool.slots[i].members, 0, sizeof pool.slots[i].members);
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

void pool_run_latest_first(int is_on) { runs_latest_first = is_on; }

void pool_set_threads(int count) { wanted_threads = count; }

int pool_threads(void) { return wanted_threads; }
