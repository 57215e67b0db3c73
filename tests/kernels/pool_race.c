/* Several callers run tables of jobs that smooth lines of numbers, for ThreadSanitizer to watch. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/pool.h"

enum { CALLERS = 3, ROUNDS = 12, JOBS = 50, LINES = 61, THREADS = 5 };

typedef struct {
    const unsigned *input;
    unsigned *output;
    int64_t block;
} Smoothing;

static Lines written_by(const Smoothing *job, int64_t task) {
    const int64_t end = (task + 1) * job->block;
    return (Lines){task * job->block, end < LINES ? end : LINES};
}

static Lines lines_read(const void *job, int64_t task) {
    const Lines own = written_by(job, task);
    return (Lines){own.first - (own.first > 0), own.end + (own.end < LINES)};
}

static TaskSet writers(const void *untyped, Lines lines) {
    const Smoothing *job = untyped;
    const int64_t first = lines.first / job->block;
    return (TaskSet){
        .first = first, .count = (lines.end - 1) / job->block + 1 - first, .repeats = 1};
}

static void smooth(const void *untyped, int64_t task, void *scratch) {
    const Smoothing *job = untyped;
    const Lines own = written_by(job, task);
    unsigned *sum = scratch;
    for (int64_t line = own.first; line < own.end; line++) {
        *sum = 3 * job->input[line] + 1;
        if (line > 0) *sum += job->input[line - 1];
        if (line + 1 < LINES) *sum += job->input[line + 1];
        job->output[line] = *sum;
    }
    if (task == 7) sched_yield(); /* so that others take tasks, even on one core */
}

static void run_table(unsigned seed, int threads, unsigned (*images)[LINES]) {
    _Alignas(CACHE_LINE) char scratch[THREADS][2 * CACHE_LINE];
    Smoothing arguments[JOBS];
    Job jobs[JOBS];
    for (int line = 0; line < LINES; line++) images[0][line] = rand_r(&seed);
    for (int i = 0; i < JOBS; i++) {
        const int skipped = rand_r(&seed) % (i < 3 ? i + 1 : 3);
        arguments[i] = (Smoothing){images[i - skipped], images[i + 1], 1 + rand_r(&seed) % LINES};
        jobs[i] = (Job){.task = smooth,
                        .arguments = &arguments[i],
                        .count = (LINES - 1) / arguments[i].block + 1,
                        .follows = 1u << skipped,
                        .lines_read = rand_r(&seed) % 4 ? lines_read : NULL,
                        .writers = writers};
    }
    pool_run(jobs, JOBS, (Team){threads, scratch[0], sizeof scratch[0]}, NULL);
}

static void *call(void *first_seed) {
    for (unsigned seed = (size_t)first_seed; seed < (size_t)first_seed + ROUNDS; seed++) {
        unsigned alone[JOBS + 1][LINES], together[JOBS + 1][LINES] = {0};
        run_table(seed, 1, alone);
        run_table(seed, 2 + seed % (THREADS - 1), together);
        if (memcmp(alone, together, sizeof alone)) exit(puts("the results differ"));
    }
    return NULL;
}

int main(void) {
    pthread_t callers[CALLERS];
    pool_initialise();
    pool_set_threads(THREADS + 1);
    call(NULL);
    for (size_t i = 0; i < CALLERS; i++) pthread_create(&callers[i], NULL, call, (void *)(100 * i));
    for (size_t i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);
    puts("done");
    return 0;
}
