/* A plugin for qemu-aarch64 7 or 8 on Linux, which makes CLOCK_MONOTONIC count the program's work.
   Any benchmark of one thread then gives counts where it gave times, and the same on every run.
   A nanosecond is one instruction. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

/* qemu's packages have no header for these. */
typedef void Translated(uint64_t id, void *block);
typedef void Executed(unsigned cpu, void *data);
typedef void Called(uint64_t id, unsigned cpu, int64_t number, uint64_t first, uint64_t second);
typedef void Returned(uint64_t id, unsigned cpu, int64_t number, int64_t result);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, Translated *);
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, Executed *, int flags, void *data);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id, Called *);
void qemu_plugin_register_vcpu_syscall_ret_cb(uint64_t id, Returned *);
size_t qemu_plugin_tb_n_insns(const void *block);

int qemu_plugin_version = 1;

enum { CLOCK_GETTIME = 113 };

static uint64_t instructions;
static __thread struct timespec *asked;

static void executed(unsigned cpu, void *count) { instructions += (uintptr_t)count; }

static void translated(uint64_t id, void *block) {
    qemu_plugin_register_vcpu_tb_exec_cb(block, executed, 0, (void *)qemu_plugin_tb_n_insns(block));
}

/* On a 64-bit host, the program's addresses are qemu's own. */
static void called(uint64_t id, unsigned cpu, int64_t number, uint64_t clock, uint64_t result) {
    asked = number == CLOCK_GETTIME && clock == CLOCK_MONOTONIC ? (struct timespec *)result : NULL;
}

static void returned(uint64_t id, unsigned cpu, int64_t number, int64_t result) {
    if (asked && !result)
        *asked = (struct timespec){instructions / 1000000000, instructions % 1000000000};
}

int qemu_plugin_install(uint64_t id, const void *info, int count, char **arguments) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
    qemu_plugin_register_vcpu_syscall_cb(id, called);
    qemu_plugin_register_vcpu_syscall_ret_cb(id, returned);
    return 0;
}
