/* Picks the next task of a table of jobs. Every thread of a team runs this, and none leads.

   A thread takes from the earliest job that has a task ready: from its own contiguous share of
   the tasks first, which keeps a blob in the cache that wrote it, and then what others have left.
   It never takes a task that would have to wait, so nobody waits for a thread that is absent.

   Counters hold the run's epoch plus a count. What an earlier run left counts as 0, so none is
   ever cleared. A task's results are published by its job's `finished` and by its own flag. */
#ifndef PYCAFFE_LITE_SCHEDULE_H
#define PYCAFFE_LITE_SCHEDULE_H

#include <stdatomic.h>

#include "../system.h"
#include "pool.h"

typedef _Atomic uint64_t Counter;

enum { COUNTERS_PER_LINE = CACHE_LINE / sizeof(Counter) };
#define EPOCH_STEP (UINT64_C(1) << 32)

typedef struct {
    Job *jobs;
    int64_t count;
    Team team; /* the caller is member 0 */
    uint64_t epoch, float_mode;
} Table;

/* What one thread knows of a table. */
typedef struct {
    int member;
    uint64_t epoch;
    int64_t first;       /* all jobs before it are finished */
    const Job *last_job; /* and `last_task`: what it ran last */
    int64_t last_task;
} Cursor;

/* A job's counters are its finished tasks; the taken ones of each share; and each task's flag. */
static inline Counter *finished_of(const Job *job) { return job->counters; }

static inline Counter *taken_of(const Job *job, int share) {
    return finished_of(job) + (1 + share) * COUNTERS_PER_LINE;
}

static inline Counter *flags_of(const Table *table, const Job *job) {
    return taken_of(job, table->team.threads);
}

static inline size_t counter_bytes(const Job *job, int threads) {
    return (1 + threads) * CACHE_LINE + (job->writers ? in_lines(job->count * sizeof(Counter)) : 0);
}

static inline int64_t count_in(const Table *table, uint64_t word) {
    return word < table->epoch ? 0 : (int64_t)(word - table->epoch);
}

static inline int is_finished(const Table *table, const Job *job) {
    return count_in(table, *finished_of(job)) == job->count;
}

static void add_finished(const Table *table, const Job *job, int64_t tasks) {
    uint64_t word = *finished_of(job);
    while (!atomic_compare_exchange_weak(finished_of(job), &word,
                                         table->epoch + count_in(table, word) + tasks))
        continue;
}

/* A job follows another only if both can tell their lines. */
static void settle_dependencies(Job *jobs, int64_t number) {
    Job *job = &jobs[number];
    for (int k = 0; job->follows >> k; k++) {
        const uint32_t bit = job->follows & UINT32_C(1) << k;
        if (!bit || (k < number && job->lines_read && job[-1 - k].writers)) continue;
        job->follows ^= bit;
        job->waits_for |= bit;
    }
}

static TaskSet needed_tasks(const Job *producer, Lines lines) {
    return lines.first < lines.end ? producer->writers(producer->arguments, lines) : (TaskSet){0};
}

/* `producers` has a bit for each job that it follows and that is still running. */
static int is_ready(const Table *table, const Job *job, int64_t task, uint32_t producers) {
    const Lines lines = job->lines_read(job->arguments, task);
    for (int k = 0; producers >> k; k++) {
        if (!(producers >> k & 1)) continue;
        const TaskSet needed = needed_tasks(job - 1 - k, lines);
        const Counter *flags = flags_of(table, job - 1 - k) + needed.first;
        for (int64_t repeat = 0; repeat < needed.repeats; repeat++, flags += needed.step)
            for (int64_t i = 0; i < needed.count; i++)
                if (atomic_load_explicit(&flags[i], memory_order_acquire) < table->epoch) return 0;
    }
    return 1;
}

/* The next task of a share, or -1. */
static int64_t take_task(const Table *table, const Job *job, int share, int shares,
                         uint32_t producers) {
    const int64_t start = job->count * share / shares;
    const int64_t end = job->count * (share + 1) / shares;
    uint64_t word = *taken_of(job, share);
    for (;;) {
        const int64_t taken = count_in(table, word);
        if (start + taken == end) return -1;
        if (producers && !is_ready(table, job, start + taken, producers)) return -1;
        if (atomic_compare_exchange_weak(taken_of(job, share), &word, table->epoch + taken + 1))
            return start + taken;
    }
}

static void enter_float_mode(const Table *table, const Job *job) {
    set_float_mode(table->float_mode | (job->keeps_denormals ? 0 : FLUSHES_DENORMALS));
}

static void run_task(const Table *table, Cursor *cursor, const Job *job, int64_t task) {
    char *scratch = table->team.scratch;
    if (scratch) {
        scratch += cursor->member * table->team.scratch_bytes + CACHE_LINE;
        *continues_scratch(scratch) = cursor->last_job == job && cursor->last_task == task - 1;
    }
    if (cursor->last_job != job) enter_float_mode(table, job);
    cursor->last_job = job;
    cursor->last_task = task;
    job->task(job->arguments, task, scratch);
}

static void publish(const Table *table, const Job *job, int64_t task) {
    if (job->writers)
        atomic_store_explicit(flags_of(table, job) + task, table->epoch, memory_order_release);
}

static int count_shares(const Table *table, const Job *job) {
    return job->count < table->team.threads ? (int)job->count : table->team.threads;
}

/* Runs the tasks that are ready, and returns their number. */
static int64_t drain(const Table *table, Cursor *cursor, const Job *job, uint32_t producers) {
    const int shares = count_shares(table, job);
    int64_t done = 0;
    for (int i = 0; i < shares;) {
        const int64_t task =
            take_task(table, job, (cursor->member + i) % shares, shares, producers);
        if (task < 0) {
            i++;
            continue;
        }
        run_task(table, cursor, job, task);
        done++;
        publish(table, job, task);
        if (producers) i = 0; /* its own share may have become ready */
    }
    if (done) add_finished(table, job, done);
    return done;
}

/* Works on one job, and returns it; or NULL, if no task is ready. */
static Job *run_ready_tasks(const Table *table, Cursor *cursor) {
    uint32_t running = 0; /* of the jobs before this one, as in `waits_for` */
    for (int64_t number = cursor->first; number < table->count; number++) {
        Job *job = &table->jobs[number];
        const int is_first = number == cursor->first;
        if (number - cursor->first == LOOKAHEAD) break;
        if (is_finished(table, job)) {
            cursor->first += is_first;
            running <<= 1;
            continue;
        }
        /* A chain of single tasks stays in the caller's cache. */
        const int is_callers = is_first && job->count == 1 && cursor->member;
        if (!is_callers && !(job->waits_for & running))
            if (drain(table, cursor, job, job->follows & running)) return job;
        running = running << 1 | 1;
    }
    return NULL;
}

/* For tests: runs one task, the latest that is ready among the jobs from `number` on. A missing
   dependency then changes the result. Returns whether there was one. */
static int run_latest_task(const Table *table, Cursor *cursor, int64_t number, uint32_t running) {
    if (number == table->count || number - cursor->first == LOOKAHEAD) return 0;
    const Job *job = &table->jobs[number];
    const int is_running = !is_finished(table, job);
    cursor->first += number == cursor->first && !is_running;
    if (run_latest_task(table, cursor, number + 1, running << 1 | is_running)) return 1;
    const int shares = count_shares(table, job);
    for (int i = 0; i < shares && !(job->waits_for & running); i++) {
        const int share = (int)((7 * cursor->last_task + 5 + i) % shares); /* scattered */
        const int64_t task = take_task(table, job, share, shares, job->follows & running);
        if (task < 0) continue;
        run_task(table, cursor, job, task);
        publish(table, job, task);
        add_finished(table, job, 1);
        return 1;
    }
    return 0;
}

#endif
