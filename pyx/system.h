/* All that the C code needs from the operating system and from the processor's control registers.
 */
#ifndef PYCAFFE_LITE_SYSTEM_H
#define PYCAFFE_LITE_SYSTEM_H

#include <stdint.h>
#include <stdlib.h>

enum { STACK_BYTES = 8 << 20 }; /* a worker's; macOS would give it half a megabyte */

/* A detached thread's work. It must outlive the thread. */
typedef struct {
    void (*function)(int);
    int argument;
} ThreadStart;

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#define NOGDI
#define NOMINMAX
#define NOUSER
#include <malloc.h>
#include <process.h>
#include <windows.h>

static inline int64_t now_nanoseconds(void) {
    LARGE_INTEGER now, rate;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&rate);
    const int64_t seconds = now.QuadPart / rate.QuadPart;
    return seconds * 1000000000 + now.QuadPart % rate.QuadPart * 1000000000 / rate.QuadPart;
}

/* NULL if there is no memory. */
static inline unsigned __stdcall enter_thread(void *given) {
    const ThreadStart *start = given;
    start->function(start->argument);
    return 0;
}

/* Returns 0 if it runs. */
static inline int start_thread(ThreadStart *start) {
    const uintptr_t thread = _beginthreadex(NULL, STACK_BYTES, enter_thread, start,
                                            STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (thread) CloseHandle((HANDLE)thread);
    return !thread;
}

static inline void yield_thread(void) { SwitchToThread(); }

static inline void call_in_forked_child(void (*function)(void)) { (void)function; }

/* Where threads sleep until they are woken. */
typedef struct {
    SRWLOCK lock;
    CONDITION_VARIABLE bell;
} Bed;

static inline void make_bed(Bed *bed) {
    InitializeSRWLock(&bed->lock);
    InitializeConditionVariable(&bed->bell);
}
static inline void lock_bed(Bed *bed) { AcquireSRWLockExclusive(&bed->lock); }
static inline void unlock_bed(Bed *bed) { ReleaseSRWLockExclusive(&bed->lock); }
static inline void sleep_in(Bed *bed) {
    SleepConditionVariableSRW(&bed->bell, &bed->lock, INFINITE, 0);
}
static inline void wake_all(Bed *bed) { WakeAllConditionVariable(&bed->bell); }

#else /* The same, for POSIX. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>

static inline int64_t now_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline void *enter_thread(void *given) {
    const ThreadStart *start = given;
    start->function(start->argument);
    return NULL;
}

/* It takes no signals, since those belong to Python's threads. */
static inline int start_thread(ThreadStart *start) {
    pthread_attr_t settings;
    pthread_attr_init(&settings);
    pthread_attr_setstacksize(&settings, STACK_BYTES);
    pthread_attr_setdetachstate(&settings, PTHREAD_CREATE_DETACHED);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    const int failed = pthread_create(&thread, &settings, enter_thread, start);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&settings);
    return failed;
}

static inline void yield_thread(void) { sched_yield(); }

static inline void call_in_forked_child(void (*function)(void)) {
    pthread_atfork(NULL, NULL, function);
}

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
#endif

#ifdef __x86_64__
#include <cpuid.h>

enum { X86_BASELINE, X86_AVX2, X86_AVX512 };

static inline int has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

/* What the processor runs, and the system saves the registers for. The last is x86-64-v4. */
static inline int x86_level(void) {
    enum { YMM_STATE = 0x06, ZMM_STATE = 0xE6 };
    unsigned a, b, c, d, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d)) return X86_BASELINE;
    if (!has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_SSE4_2)) return X86_BASELINE;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d)) return X86_BASELINE;
    if (!has_all(saved, YMM_STATE) || !has_all(b, bit_AVX2)) return X86_BASELINE;
    const unsigned wide = bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL | bit_AVX512CD;
    const int has_wide = has_all(saved, ZMM_STATE) && has_all(b, wide | bit_BMI | bit_BMI2);
    return has_wide ? X86_AVX512 : X86_AVX2;
}

/* For AVX-512's vectors, or else for AVX2's. */
static inline int has_vnni(int is_wide) {
    enum { WIDE_VNNI = 1 << 11, AVX_VNNI = 1 << 4 };
    unsigned a, b, c, d;
    if (!__get_cpuid_count(7, !is_wide, &a, &b, &c, &d)) return 0;
    return is_wide ? has_all(c, WIDE_VNNI) : has_all(a, AVX_VNNI);
}

/* Linux saves the tiles only for a process that has asked. On other systems they are not used. */
#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>

static inline int may_use_amx(void) {
    enum { TILES_OF_BYTES = 3 << 24, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    unsigned a, b, c, d;
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has_all(d, TILES_OF_BYTES)) return 0;
    return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#else
static inline int may_use_amx(void) { return 0; }
#endif
#endif

#if defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>

static inline int has_feature(const char *name) {
    int value = 0;
    size_t bytes = sizeof value;
    return !sysctlbyname(name, &value, &bytes, NULL, 0) && value;
}

static inline int has_dot_products(void) { return 1; }
static inline int has_byte_matrices(void) { return has_feature("hw.optional.arm.FEAT_I8MM"); }
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

/* Linux names only what all the cores have. Older C libraries lack the names of these bits. */
enum { ASIMDDP_BIT = 20, SECOND_HWCAP = 26, I8MM_BIT = 13 };
static inline int has_dot_products(void) { return getauxval(AT_HWCAP) >> ASIMDDP_BIT & 1; }
static inline int has_byte_matrices(void) { return getauxval(SECOND_HWCAP) >> I8MM_BIT & 1; }
#elif defined(__aarch64__)
static inline int has_dot_products(void) { return 0; }
static inline int has_byte_matrices(void) { return 0; }
#endif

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
/* `yield` does nothing on a core with one thread. This waits until the pipeline is empty. */
static inline void pause_briefly(void) { __asm__ volatile("isb"); }
#else
enum { FLUSHES_DENORMALS = 0 };
static inline uint64_t float_mode(void) { return 0; }
static inline void set_float_mode(uint64_t mode) { (void)mode; }
static inline void pause_briefly(void) {}
#endif

#endif
