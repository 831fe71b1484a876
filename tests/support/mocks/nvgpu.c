// Stands in for nvgpu's trace of context switches, behind the empty files of a board tree. Load it with LD_PRELOAD.
//
// It behaves as fecs_trace_linux.c of L4T 36.4.3 does: one reader, a ring that is set up only while the trace is off,
// whole records, EAGAIN when there are none, and a number on each record, also on one that found the ring full.
// The GPU's clock moves on by 100 ms at each drain, in which two processes take turns of 3 ms and 1 ms.
// MOCK_NVGPU_FAULTS=1 loses and garbles some records, and MOCK_NVGPU_BUSY=1 has another reader.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ENABLE = 0x4301, DRAIN = 0x4306, MAX_RING_BYTES = 128 * 4096 };
enum { REQUESTED = 1, PREEMPTED = 0x0c, SAVED = 3, RESTORING = 4, STARTED = 5 };
static const unsigned long SET_UP_RING = 0xC0044303, GET_GPU_TIME = 0xC0104719;

typedef struct { uint8_t tag, vmid; uint16_t number; uint32_t context; uint64_t pid, time; } Record;

static Record ring[MAX_RING_BYTES / sizeof(Record)];
static size_t room, written, taken;
static int trace = -1, control = -1, is_enabled;
static uint16_t number;
static uint64_t gpu_time = 1ull << 40;

#define NEXT(function) ((typeof(&function))dlsym(RTLD_NEXT, #function))
#define FAIL(code) (errno = (code), -1)

// Lets a test see whether the GPU is being kept awake.
static void show(const char *state) {
    FILE *file = fopen("trace.state", "w");
    fputs(state, file), fclose(file);
}

static void add(uint8_t tag, uint64_t pid) {
    Record record = {tag, 0, number++, (uint32_t)pid * 7, pid, gpu_time};
    if (getenv("MOCK_NVGPU_FAULTS") && number % 250 < 20) return;
    if (getenv("MOCK_NVGPU_FAULTS") && number % 250 == 100) memset(&record, 0x5a, sizeof record);
    if (written - taken < room) ring[written++ % room] = record;
}

static void switch_after(uint64_t nanoseconds, uint64_t from, uint64_t to) {
    gpu_time += nanoseconds;
    add(REQUESTED, from), add(PREEMPTED, from), add(SAVED, from), add(RESTORING, to), add(STARTED, to);
}

int open64(const char *path, int flags, int mode) {
    int is_trace = strstr(path, "nvhost-ctxsw-gpu") != NULL;
    if (is_trace && (trace >= 0 || getenv("MOCK_NVGPU_BUSY"))) return FAIL(EBUSY);
    int file = NEXT(open64)(path, flags, mode);
    if (is_trace && file >= 0) trace = file, room = 1024, written = taken = 0;
    if (strstr(path, "nvhost-ctrl-gpu")) control = file;
    return file;
}

int close(int file) {
    if (file == trace) trace = -1, is_enabled = 0, show("off");
    if (file == control) control = -1;
    return NEXT(close)(file);
}

int ioctl(int file, unsigned long request, void *argument) {
    if (file == control) return request == GET_GPU_TIME ? (*(uint64_t *)argument = gpu_time, 0) : FAIL(ENOTTY);
    if (file != trace) return NEXT(ioctl)(file, request, argument);
    if (request == ENABLE) return is_enabled = 1, show("on"), 0;
    if (request == SET_UP_RING) {
        if (is_enabled) return FAIL(EBUSY);
        if (*(uint32_t *)argument > MAX_RING_BYTES) return FAIL(EINVAL);
        return room = (*(uint32_t *)argument - 32) / sizeof(Record), 0;
    }
    if (request != DRAIN) return FAIL(ENOTTY);
    for (int round = 0; round < 25 && is_enabled; round++) switch_after(3000000, 4242, 900), switch_after(1000000, 900, 4242);
    return 0;
}

ssize_t read(int file, void *place, size_t bytes) {
    if (file != trace) return NEXT(read)(file, place, bytes);
    size_t count = 0;
    for (; taken < written && (count + 1) * sizeof(Record) <= bytes; count++) ((Record *)place)[count] = ring[taken++ % room];
    return count ? (ssize_t)(count * sizeof(Record)) : FAIL(EAGAIN);
}
