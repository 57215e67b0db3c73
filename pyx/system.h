/* All that the C code needs from the operating system and from the processor's control registers.
 */
#ifndef PYCAFFE_LITE_SYSTEM_H
#define PYCAFFE_LITE_SYSTEM_H

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

static inline int64_t now_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* NULL if there is no memory. */
static inline void *allocate_aligned(size_t alignment, size_t bytes) {
    void *memory;
    return posix_memalign(&memory, alignment, bytes) ? NULL : memory;
}

static inline void free_aligned(void *memory) { free(memory); }

/* A detached thread that takes no signals, since those belong to Python's. Returns 0 if it runs. */
static inline int start_thread(void *(*function)(void *), void *argument) {
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int failed = pthread_create(&thread, NULL, function, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!failed) pthread_detach(thread);
    return failed;
}

static inline void yield_thread(void) { sched_yield(); }

static inline void call_in_forked_child(void (*function)(void)) {
    pthread_atfork(NULL, NULL, function);
}

typedef pthread_once_t Once;
#define ONCE_INITIALIZER PTHREAD_ONCE_INIT
static inline void run_once(Once *once, void (*function)(void)) { pthread_once(once, function); }

/* A pointer for each thread. `destroy` gets it when the thread ends. */
typedef pthread_key_t ThreadKey;
static inline void create_key(ThreadKey *key, void (*destroy)(void *)) {
    pthread_key_create(key, destroy);
}
static inline void *own_value(ThreadKey key) { return pthread_getspecific(key); }
static inline void set_own_value(ThreadKey key, void *value) { pthread_setspecific(key, value); }

/* Where threads sleep until they are woken. */
typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t bell;
} Bed;

static inline void make_bed(Bed *bed) {
    pthread_mutex_init(&bed->lock, NULL);
    pthread_cond_init(&bed->bell, NULL);
}
static inline void lock_bed(Bed *bed) { pthread_mutex_lock(&bed->lock); }
static inline void unlock_bed(Bed *bed) { pthread_mutex_unlock(&bed->lock); }
static inline void sleep_in(Bed *bed) { pthread_cond_wait(&bed->bell, &bed->lock); }
static inline void wake_all(Bed *bed) { pthread_cond_broadcast(&bed->bell); }

/* The calling thread's floating-point mode, and its bits that make denormal numbers zeros. */
#if defined(__x86_64__)
enum { FLUSHES_DENORMALS = 0x8040 };
static inline uint64_t float_mode(void) { return __builtin_ia32_stmxcsr(); }
static inline void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }
static inline void pause_briefly(void) { __builtin_ia32_pause(); }
#elif defined(__aarch64__)
enum { FLUSHES_DENORMALS = 1 << 24 };
static inline uint64_t float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
static inline void pause_briefly(void) { __asm__ volatile("yield"); }
#else
enum { FLUSHES_DENORMALS = 0 };
static inline uint64_t float_mode(void) { return 0; }
static inline void set_float_mode(uint64_t mode) { (void)mode; }
static inline void pause_briefly(void) {}
#endif

#endif
