/* The one thread pool of the process. */
#ifndef PYCAFFE_LITE_POOL_H
#define PYCAFFE_LITE_POOL_H

#include <stddef.h>
#include <stdint.h>

#define POOL_MAX_THREADS 256

/* `scratch` is 64-byte aligned, and private to the thread that runs the task. */
typedef void (*Task)(const void *job, int64_t index, void *scratch);

/* A table of functions, so that every extension module reaches the same pool. */
typedef struct {
    /* Runs tasks 0 to count - 1, in the caller's floating-point mode. Returns -1, having run none,
       if there is no memory for scratch. */
    int (*run)(Task task, const void *job, int64_t count, size_t scratch_bytes);
    /* Aligned memory that the calling thread keeps until it asks again; NULL if there is none. */
    void *(*workspace)(size_t bytes);
} Pool;

const Pool *pool_get(void);
void pool_set_threads(int count);
int pool_threads(void);

/* Frees the calling thread's scratch and workspace, which grow back when they are next needed. */
void pool_release(void);

/* Until it is called with NULL, each job runs in its caller alone, and adds to the log its number
   of tasks and then each one's nanoseconds. Returns the entries in the log that it replaces.
   It serves to compute how a net would scale, and is for one thread only. */
int64_t pool_record(int64_t *log, int64_t capacity);

#endif
