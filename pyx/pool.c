/* A pool whose caller never waits for a worker that has not begun a task, so a busy machine costs
   the missing cores and no more. Each thread starts on its own contiguous share of the tasks,
   which keeps a blob in the cache that wrote it, and then takes what the others have left. */
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

enum { LINE = 64, SPINS_BETWEEN_YIELDS = 256, IDLE_NANOSECONDS = 300000 };

typedef struct {
    _Alignas(LINE) _Atomic int64_t next;
    int64_t end;
} Share;

static struct {
    Share shares[POOL_MAX_THREADS];
    _Alignas(LINE) atomic_uint generation;
    atomic_int open, sleepers;
    Task task;
    const void *job;
    char *scratch;
    size_t scratch_bytes;
    int team;
    _Alignas(LINE) atomic_int inside;
    _Alignas(LINE) atomic_int taken;
    int workers;
} pool;

static atomic_int wanted_threads = 1;
static pthread_mutex_t bed = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t bell = PTHREAD_COND_INITIALIZER;

typedef struct {
    void *memory;
    size_t bytes;
} Arena;

enum { SCRATCH, WORKSPACE, ARENAS };
static pthread_key_t arenas_key;

static void free_arenas(void *owned) {
    Arena *arenas = owned;
    for (int i = 0; i < ARENAS; i++) free(arenas[i].memory);
    free(arenas);
}

static void *reserve(int which, size_t bytes) {
    Arena *arenas = pthread_getspecific(arenas_key);
    if (!arenas) {
        if (!(arenas = calloc(ARENAS, sizeof(Arena)))) return NULL;
        pthread_setspecific(arenas_key, arenas);
    }
    Arena *arena = &arenas[which];
    if (!arena->memory || arena->bytes < bytes) {
        free(arena->memory);
        /* Vector loads may run a little past the end. */
        if (posix_memalign(&arena->memory, LINE, bytes + 4 * LINE)) arena->memory = NULL;
        arena->bytes = bytes;
    }
    return arena->memory;
}

void pool_release(void) {
    Arena *arenas = pthread_getspecific(arenas_key);
    pthread_setspecific(arenas_key, NULL);
    if (arenas) free_arenas(arenas);
}

static void *workspace(size_t bytes) { return reserve(WORKSPACE, bytes); }

static void relax(unsigned spins) {
    if (spins % SPINS_BETWEEN_YIELDS == 0) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

int64_t pool_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void drain(int member) {
    void *scratch = pool.scratch + member * pool.scratch_bytes;
    for (int i = 0; i < pool.team; i++) {
        Share *share = &pool.shares[(member + i) % pool.team];
        for (int64_t index; (index = atomic_fetch_add(&share->next, 1)) < share->end;)
            pool.task(pool.job, index, scratch);
    }
}

static void await_job(int member, unsigned seen) {
    int64_t bedtime = pool_nanoseconds() + (member < wanted_threads ? IDLE_NANOSECONDS : 0);
    for (unsigned spins = 1; pool.generation == seen; spins++) {
        relax(spins);
        if (spins % SPINS_BETWEEN_YIELDS || pool_nanoseconds() < bedtime) continue;
        pthread_mutex_lock(&bed);
        pool.sleepers++;
        while (pool.generation == seen) pthread_cond_wait(&bell, &bed);
        pool.sleepers--;
        pthread_mutex_unlock(&bed);
    }
}

static void *work(void *number) {
    int member = (int)(intptr_t)number;
    for (;;) {
        unsigned seen = pool.generation;
        pool.inside++;
        if (pool.open && member < pool.team) drain(member);
        pool.inside--;
        await_job(member, seen);
    }
    return NULL;
}

/* Returns the size of the team, which is smaller than asked if the system refuses a thread. */
static int hire(int team) {
    if (pool.workers + 1 >= team) return team;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* signals belong to Python's threads */
    for (pthread_t thread; pool.workers + 1 < team; pool.workers++) {
        if (pthread_create(&thread, NULL, work, (void *)(intptr_t)(pool.workers + 1))) break;
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return pool.workers + 1;
}

static int run(Task task, const void *job, int64_t count, size_t scratch_bytes) {
    int team = wanted_threads;
    if (count < team) team = count > 1 ? (int)count : 1;
    scratch_bytes = (scratch_bytes + 5 * LINE - 1) / LINE * LINE;
    char *scratch = reserve(SCRATCH, team * scratch_bytes);
    if (!scratch) return -1;
    if (team == 1 || atomic_exchange(&pool.taken, 1)) {
        for (int64_t index = 0; index < count; index++) task(job, index, scratch);
        return 0;
    }
    pool.team = team = hire(team);
    pool.task = task;
    pool.job = job;
    pool.scratch = scratch;
    pool.scratch_bytes = scratch_bytes;
    for (int i = 0; i < team; i++) {
        atomic_store_explicit(&pool.shares[i].next, count * i / team, memory_order_relaxed);
        pool.shares[i].end = count * (i + 1) / team;
    }
    pool.open = 1;
    pool.generation++;
    if (pool.sleepers) {
        pthread_mutex_lock(&bed);
        pthread_cond_broadcast(&bell);
        pthread_mutex_unlock(&bed);
    }
    drain(0);
    pool.open = 0;
    for (unsigned spins = 1; pool.inside; spins++) relax(spins);
    pool.taken = 0;
    return 0;
}

/* A forked child has none of the parent's workers. */
static void forget_workers(void) {
    pool.workers = 0;
    pool.open = pool.sleepers = pool.inside = pool.taken = 0;
    pthread_mutex_init(&bed, NULL);
    pthread_cond_init(&bell, NULL);
}

static void initialise(void) {
    pthread_key_create(&arenas_key, free_arenas);
    pthread_atfork(NULL, NULL, forget_workers);
}

const Pool *pool_get(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static const Pool table = {run, workspace};
    pthread_once(&once, initialise);
    return &table;
}

void pool_set_threads(int count) { wanted_threads = count; }

int pool_threads(void) { return wanted_threads; }
