// Stands in for libcupti. The mock_ functions play the parts of the driver and the GPU: they call the subscriber, and
// write records into the probe's buffers with the sizes of the release that MOCK_CUPTI_VERSION names (13.0 by default).
// MOCK_CUPTI_REFUSAL makes cuptiSubscribe fail. It aborts where the real one was seen to crash.
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { END_OF_BUFFER = 12, INVALID_KIND = 21, TAKEN = 39, MEMCPY = 1, KERNEL = 10, MEMORY = 49, GRAPH = 51 };
enum { DRIVER = 1, RESOURCE = 3, CONTEXT_ENDS = 2, ALLOCATE = 243, FREE = 245, LAUNCH = 307, GRAPH_LAUNCH = 514 };

// From this version on: the sizes of a kernel, a copy, an allocation and a graph. 0 is a kind that it lacks.
static const int SIZES[][5] = {
    {130500, 248, 112, 128, 56}, {130200, 224, 96, 128, 56}, {130000, 216, 96, 128, 56},
    {26, 208, 96, 128, 56},      {24, 208, 88, 128, 56},     {19, 208, 88, 120, 48},
    {18, 200, 88, 120, 48},      {14, 168, 80, 112, 0},      {0, 144, 64, 0, 0},
};

static void (*request)(uint8_t **, size_t *, size_t *);
static void (*complete)(void *, uint32_t, uint8_t *, size_t, size_t);
static void (*_Atomic subscriber)(void *, uint32_t, uint32_t, const void *);
static uint64_t (*_Atomic own_clock)(void);
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static uint8_t *buffer;
static size_t buffer_bytes, valid_bytes;
static _Atomic char enabled[64], listens[4][1024], has_plain_graph;
static _Atomic uint32_t last_correlation;

static int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

static int version(void) {
    static _Atomic int known;
    return known ? known : (known = setting("MOCK_CUPTI_VERSION", 130001));
}

static size_t record_bytes(uint32_t kind) {
    const int(*sizes)[5] = SIZES;
    while (version() < (*sizes)[0]) sizes++;
    return (*sizes)[kind == KERNEL ? 1 : kind == MEMORY ? 3 : kind == GRAPH ? 4 : 2];
}

static void deliver(void) {
    if (buffer) complete(NULL, 0, buffer, buffer_bytes, valid_bytes);
    buffer = NULL;
    valid_bytes = 0;
}

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return own_clock ? own_clock() : now.tv_sec * 1000000000ull + now.tv_nsec;
}

// Takes a record of the largest size, and writes what this release has of it.
static void emit(uint32_t kind, uint64_t *record) {
    size_t max_records, bytes = record_bytes(kind);
    if (!enabled[kind]) return;
    record[0] |= kind;
    pthread_mutex_lock(&mutex);
    if (valid_bytes + bytes > buffer_bytes) deliver();
    if (!buffer) request(&buffer, &buffer_bytes, &max_records);
    memcpy(buffer + valid_bytes, record, bytes);
    valid_bytes += bytes;
    pthread_mutex_unlock(&mutex);
}

static uint32_t call(uint32_t id, const uint64_t *arguments, uint32_t error) {
    uint32_t correlation = ++last_correlation;
    void (*callback)(void *, uint32_t, uint32_t, const void *) = subscriber;
    for (uint64_t is_over = 0; callback && listens[DRIVER][id] && is_over < 2; is_over++) {
        uint64_t data[] = {is_over, 0, (uintptr_t)arguments, (uintptr_t)&error, 0, 1, 1, 0, correlation};
        callback(NULL, DRIVER, id, data);
    }
    return correlation;
}

static uint64_t pair(uint64_t low, uint64_t high) { return low | high << 32; }

// 48 blocks of 256 threads with 129 registers and 64 B of local memory each, in context 1 of an AGX Orin.
static void kernel(const char *name, uint64_t end_ns, uint64_t duration_ns, uint32_t correlation, uint32_t graph) {
    uint64_t local_bytes = 16 * 1536 * (576 + 64);
    uint64_t record[32] = {129ull << 48, 0, end_ns - duration_ns, end_ns, 0, pair(0, 1), pair(7, 48), pair(1, 1), pair(256, 1), 1};
    record[11] = pair(local_bytes, correlation), record[13] = (uintptr_t)name, record[19] = pair(0, graph), record[24] = local_bytes;
    emit(KERNEL, record);
}

// A kernel, or a copy of 4,096 bytes to the device if name is NULL. A duration of 0 leaves the record without times.
void mock_run(const char *name, uint64_t duration_ns) {
    uint32_t correlation = call(name ? LAUNCH : 0, NULL, 0);
    uint64_t end_ns = duration_ns ? now_ns() : 0;
    if (name) return kernel(name, end_ns, duration_ns, correlation, 0);
    emit(MEMCPY, (uint64_t[32]){pair(0, 1), 4096, end_ns - duration_ns, end_ns, pair(0, 1), pair(7, correlation)});
}

// Graph 5: ten nodes of 100 ns, one after the other.
void mock_graph(void) {
    uint32_t correlation = call(GRAPH_LAUNCH, NULL, 0);
    uint64_t end_ns = now_ns();
    if (enabled[GRAPH]) return emit(GRAPH, (uint64_t[32]){pair(0, correlation), end_ns - 1000, end_ns, pair(0, 5), pair(1, 7)});
    has_plain_graph = 1;
    if (enabled[KERNEL] && version() == 28 && setting("MOCK_DRIVER_VERSION", 0) >= 13000) abort();
    for (int node = 9; node >= 0; node--) kernel("node", end_ns - 100 * node, 100, correlation, 5);
}

// Allocates, or frees if bytes is 0. More than 64 GiB is not to be had.
void mock_memory(uint64_t address, uint64_t bytes) {
    uint32_t error = bytes > 64ull << 30 ? 2 : 0;
    call(bytes ? ALLOCATE : FREE, (uint64_t[]){bytes ? (uintptr_t)&address : address, bytes}, error);
    if (!error) emit(MEMORY, (uint64_t[32]){pair(0, bytes ? 1 : 2), 3, address, bytes, now_ns(), 0, 0, 1});
}

void mock_reset(void) {
    if (subscriber && listens[RESOURCE][CONTEXT_ENDS]) subscriber(NULL, RESOURCE, CONTEXT_ENDS, (uint64_t[3]){1});
}

static uint64_t other_clock(void) { return 1; }
static void other_callback(void *data, uint32_t domain, uint32_t id, const void *call) {}

// Does as torch.profiler does, and says whether it got CUPTI.
int mock_other_profiler(void) {
    if (subscriber) return 0;
    subscriber = other_callback, own_clock = other_clock;
    for (int kind = 0; kind < 64; kind++) enabled[kind] = 0;
    return 1;
}

int cuptiActivityGetNextRecord(uint8_t *start, size_t bytes, uint8_t **record) {
    uint8_t *next = *record ? *record + record_bytes(**record) : start;
    return next >= start + bytes ? END_OF_BUFFER : (*record = next, 0);
}

int cuptiActivityFlushAll(uint32_t flags) {
    pthread_mutex_lock(&mutex);
    deliver();
    pthread_mutex_unlock(&mutex);
    return 0;
}

int cuptiSubscribe(void **handle, void *callback, void *data) {
    int refusal = subscriber ? TAKEN : setting("MOCK_CUPTI_REFUSAL", 0);
    if (!refusal) subscriber = callback;
    return refusal;
}

int cuptiActivityEnable(uint32_t kind) {
    if (!record_bytes(kind)) return INVALID_KIND;
    if (kind == GRAPH && has_plain_graph) abort();
    return enabled[kind] = 1, 0;
}

int cuptiGetCallbackName(uint32_t domain, uint32_t id, const char **name) {
    static const char *names[1024] = {
        [ALLOCATE] = "cuMemAlloc_v2", [FREE] = "cuMemFree_v2", [LAUNCH] = "cuLaunchKernel", [GRAPH_LAUNCH] = "cuGraphLaunch"};
    return id < 1024 && (*name = names[id]) ? 0 : 1;
}

int cuptiUnsubscribe(void *handle) { return subscriber = NULL, 0; }
int cuptiEnableCallback(uint32_t is_on, void *handle, uint32_t domain, uint32_t id) { return listens[domain][id] = is_on, 0; }
int cuptiGetContextId(void *context, uint32_t *id) { return *id = 1, 0; }
int cuptiGetVersion(uint32_t *out) { return *out = version(), 0; }
int cuptiGetTimestamp(uint64_t *out) { return *out = now_ns(), 0; }
int cuptiActivityRegisterTimestampCallback(uint64_t (*clock)(void)) { return own_clock = clock, 0; }
int cuptiActivitySetAttribute(uint32_t attribute, size_t *bytes, void *value) { return 0; }
int cuptiActivityRegisterCallbacks(void *on_request, void *on_complete) { return request = on_request, complete = on_complete, 0; }
int cuptiActivityDisable(uint32_t kind) { return enabled[kind] = 0, 0; }
int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *dropped) { return *dropped = 0, 0; }
