/* The stand-in libcuda.so.1: it hands symbol look-ups to Python, and runs a kernel's threads.
   Threads run one after another on one stack; only a thread that waits at a barrier keeps a
   stack of its own. */
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <ucontext.h>

void *(*resolve)(const char *name);

int cuGetProcAddress_v2(const char *name, void **function, int version, long flags, int *found) {
    *function = resolve(name);
    if (found) *found = !*function;
    return 0;
}

typedef struct {
    unsigned x, y, z;
} Dim3;
Dim3 threadIdx, blockIdx, blockDim, gridDim;

enum { WARP = 32, MAX_THREADS = 1024, STACK_BYTES = 1 << 17 };
enum { FINISHED, BAD_ADDRESS, DIVERGENT_BARRIER };
enum { NOTHING, THE_WARP, THE_BLOCK };

static struct Fiber {
    jmp_buf place;
    char *stack;
    int is_started, waits_for;
    unsigned thread, shuffles;
} fibers[MAX_THREADS], *running;

static jmp_buf scheduler;
static sigjmp_buf rescue;
static void (*kernel)(void **);
static void **parameters;
static unsigned begun, limit, ended, backwards;

static void yield(int waits_for) {
    running->waits_for = waits_for;
    if (!_setjmp(running->place)) _longjmp(scheduler, 1);
}

void __syncthreads(void) { yield(THE_BLOCK); }

/* Two sets of words take turns, since a thread may offer its next before the others have read. */
int __shfl_xor_sync(unsigned mask, int word, unsigned away) {
    static int offered[2][MAX_THREADS];
    int *words = offered[running->shuffles++ % 2];
    words[threadIdx.x] = word;
    yield(THE_WARP);
    return words[threadIdx.x ^ away];
}

static void work(void) {
    for (;; yield(NOTHING))
        for (; begun < limit; ended++) {
            running->thread = threadIdx.x = backwards ? blockDim.x - 1 - begun : begun;
            running->shuffles = 0;
            begun++;
            kernel(parameters);
        }
}

static void resume(struct Fiber *fiber) {
    static ucontext_t context;
    running = fiber, threadIdx.x = fiber->thread;
    if (_setjmp(scheduler)) return;
    if (running->is_started) _longjmp(running->place, 1);
    running->is_started = 1;
    if (!running->stack) running->stack = malloc(STACK_BYTES);
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = running->stack, .ss_size = STACK_BYTES};
    makecontext(&context, work, 0);
    setcontext(&context);
}

static unsigned count_waiting(struct Fiber *first, unsigned count, int waits_for) {
    unsigned found = 0;
    for (unsigned i = 0; i < count; i++) found += first[i].waits_for == waits_for;
    return found;
}

/* A warp runs ahead of the others until it meets a barrier, so a shuffle hides no missing one. */
static int finish_shuffles(struct Fiber *warp) {
    for (unsigned waiting; (waiting = count_waiting(warp, WARP, THE_WARP));) {
        if (waiting < WARP) return 0;
        for (unsigned i = 0; i < WARP; i++) resume(warp + i);
    }
    return 1;
}

static int run_block(void) {
    for (begun = ended = 0; begun < blockDim.x;) {
        struct Fiber *warp = fibers + begun;
        limit = begun + WARP < blockDim.x ? begun + WARP : blockDim.x;
        for (unsigned i = 0; begun < limit; i++) resume(warp + i);
        if (!finish_shuffles(warp)) return DIVERGENT_BARRIER;
    }
    while (ended < blockDim.x) {
        if (ended) return DIVERGENT_BARRIER;
        for (unsigned first = 0; first < blockDim.x; first += WARP) {
            for (unsigned i = first; i < first + WARP && i < blockDim.x; i++) resume(fibers + i);
            if (!finish_shuffles(fibers + first)) return DIVERGENT_BARRIER;
        }
    }
    return FINISHED;
}

static void escape(int signal) { siglongjmp(rescue, 1); }

/* Successive blocks take their threads in opposite orders, since one order can hide a missing barrier. */
int launch(void (*entry)(void **), void **values, unsigned columns, unsigned rows, unsigned threads) {
    struct sigaction catcher = {.sa_handler = escape}, before, before_trap;
    volatile int outcome = FINISHED;
    kernel = entry, parameters = values;
    gridDim = (Dim3){columns, rows, 1}, blockDim = (Dim3){threads, 1, 1};
    sigaction(SIGSEGV, &catcher, &before);
    sigaction(SIGILL, &catcher, &before_trap); /* a misaligned access */
    if (sigsetjmp(rescue, 1)) outcome = BAD_ADDRESS;
    for (blockIdx.y = 0; blockIdx.y < rows && !outcome; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < columns && !outcome; blockIdx.x++, backwards ^= 1)
            outcome = run_block();
    sigaction(SIGSEGV, &before, NULL);
    sigaction(SIGILL, &before_trap, NULL);
    for (int i = 0; i < MAX_THREADS && outcome; i++) fibers[i].is_started = fibers[i].waits_for = 0;
    return outcome;
}
