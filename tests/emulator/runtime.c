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

enum { MOST_THREADS = 1024, STACK_BYTES = 1 << 17 };
enum { FINISHED, BAD_ADDRESS, DIVERGENT_BARRIER };

static struct Fiber {
    jmp_buf place;
    char *stack;
    int is_started, is_waiting;
    unsigned thread;
} fibers[MOST_THREADS], *running;

static jmp_buf scheduler;
static sigjmp_buf rescue;
static void (*kernel)(void **);
static void **parameters;
static unsigned begun, ended, backwards;

static void yield(void) {
    if (!_setjmp(running->place)) _longjmp(scheduler, 1);
}

void __syncthreads(void) {
    running->is_waiting = 1;
    yield();
}

static void work(void) {
    for (;; yield())
        for (; begun < blockDim.x; ended++) {
            running->thread = threadIdx.x = backwards ? blockDim.x - 1 - begun : begun;
            begun++;
            kernel(parameters);
        }
}

static void resume(struct Fiber *fiber) {
    static ucontext_t context;
    running = fiber, threadIdx.x = fiber->thread, fiber->is_waiting = 0;
    if (_setjmp(scheduler)) return;
    if (running->is_started) _longjmp(running->place, 1);
    running->is_started = 1;
    if (!running->stack) running->stack = malloc(STACK_BYTES);
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = running->stack, .ss_size = STACK_BYTES};
    makecontext(&context, work, 0);
    setcontext(&context);
}

static int run_block(void) {
    unsigned used = 0;
    for (begun = ended = 0; begun < blockDim.x;) resume(&fibers[used++]);
    while (ended < blockDim.x) {
        if (ended) return DIVERGENT_BARRIER;
        for (unsigned i = 0; i < used; i++) resume(&fibers[i]);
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
    for (int i = 0; i < MOST_THREADS && outcome; i++) fibers[i].is_started = 0;
    return outcome;
}
