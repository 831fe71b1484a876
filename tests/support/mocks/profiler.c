// Stands in for a profiler within the program. It aborts if it is given a buffer, a record or a callback that it has not
// asked for, or is called after its part of the exit. MOCK_PROFILER lists its habits, of which torch.profiler has the first two:
//   subscribes    once, and never gives that up      clock      sets its own, once
//   unsubscribes  at the end of each session         finalizes  likewise
//   looks-up      finds each function with dlsym     keeps      has done so before CUDA started
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { KERNEL = 10, DRIVER = 1, ALLOCATE = 243, RESOURCE = 3, CONTEXT_ENDS = 2 };
enum { POOL_LIMIT = 2, BUFFER_BYTES = 1 << 20, TICKS = 12345678 };

#define FUNCTIONS(X)                                                                                       \
    X(cuptiSubscribe) X(cuptiUnsubscribe) X(cuptiEnableCallback) X(cuptiActivityRegisterTimestampCallback) \
    X(cuptiActivityRegisterCallbacks) X(cuptiActivityEnable) X(cuptiActivityDisable) X(cuptiFinalize)
#define DECLARE(name) int name(); static int (*kept_##name)();
#define KEEP(name) kept_##name = dlsym(RTLD_DEFAULT, #name);
#define CALL(name, ...) \
    (has("keeps") ? kept_##name(__VA_ARGS__) : has("looks-up") ? ((int (*)())dlsym(RTLD_DEFAULT, #name))(__VA_ARGS__) : name(__VA_ARGS__))

FUNCTIONS(DECLARE)
int cuptiActivityFlushAll(), cuptiActivityGetNextRecord(), cuptiActivityGetAttribute();

static uint8_t own_buffer[BUFFER_BYTES];
static size_t handle;
static _Atomic long kernels, allocations, is_destroyed;

static int has(const char *habit) { return strstr(getenv("MOCK_PROFILER") ?: "subscribes clock", habit) != NULL; }

__attribute__((constructor)) static void keep_functions(void) { FUNCTIONS(KEEP) }

static uint64_t own_clock(void) { return TICKS; }
static void request(uint8_t **buffer, size_t *bytes, size_t *max_records) { *buffer = own_buffer, *bytes = BUFFER_BYTES; }

static void complete(void *context, uint32_t stream, uint8_t *buffer, size_t bytes, size_t valid_bytes) {
    // Where it has hidden from the probe, it does get one of the probe's buffers, as torch.profiler would.
    if (buffer != own_buffer && has("keeps")) return;
    assert(buffer == own_buffer);
    for (uint64_t *record = NULL; !cuptiActivityGetNextRecord(buffer, valid_bytes, &record);) {
        assert(has("keeps") || ((uint32_t)record[0] == KERNEL && (record[3] == TICKS) == has("clock")));
        kernels += (uint32_t)record[0] == KERNEL;
    }
}

static void callback(void *user_data, uint32_t domain, uint32_t id, const uint64_t *call) {
    assert(!is_destroyed && user_data == &handle);
    if (domain == RESOURCE && id == CONTEXT_ENDS) return;
    assert(domain == DRIVER && id == ALLOCATE);
    allocations += call[0];
}

static void destroy(void) { is_destroyed = 1; }

// Says whether it got CUPTI.
int profiler_start(void) {
    static int sessions;
    if (has("subscribes") && !handle) {
        atexit(destroy);
        if (CALL(cuptiSubscribe, &handle, callback, &handle) || CALL(cuptiEnableCallback, 1, handle, DRIVER, ALLOCATE)) return 0;
        CALL(cuptiEnableCallback, 1, handle, RESOURCE, CONTEXT_ENDS);
    }
    if (sessions++ == 0) {
        if (has("clock")) CALL(cuptiActivityRegisterTimestampCallback, own_clock);
        CALL(cuptiActivityRegisterCallbacks, request, complete);
    }
    size_t bytes = sizeof(size_t), pool_limit;
    int refusal = CALL(cuptiActivityEnable, KERNEL);
    cuptiActivityGetAttribute(POOL_LIMIT, &bytes, &pool_limit);
    assert(pool_limit == 250 || has("keeps"));
    return kernels = 0, !refusal;
}

// Gives the kernels of this session.
long profiler_stop(void) {
    CALL(cuptiActivityDisable, KERNEL);
    cuptiActivityFlushAll(1);
    if (has("unsubscribes")) CALL(cuptiUnsubscribe, handle), handle = 0;
    if (has("finalizes")) CALL(cuptiFinalize);
    return kernels;
}

// Those that its callback has seen, within its sessions and between them.
long profiler_allocations(void) { return allocations; }
