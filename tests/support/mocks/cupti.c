// Stands in for libcupti. The mock_ functions play the parts of the driver and the GPU: they call the subscriber, and
// write records into the client's buffers with the sizes of the release that MOCK_CUPTI_VERSION names (13.0.85 by default).
// MOCK_CUPTI_REFUSAL makes cuptiSubscribe fail, and MOCK_CUPTI_REFUSED_KIND or _CALLBACK the enabling of that one.
// It aborts where the real one was seen to crash or hang, or NVIDIA says that it does.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { INVALID_PARAMETER = 1, INVALID_OPERATION = 7, END_OF_BUFFER = 12, NOT_COMPATIBLE = 14, INVALID_KIND = 21, TAKEN = 39 };
enum { MEMCPY = 1, KERNEL = 10, MEMORY = 49, GRAPH = 51, POOL_LIMIT = 2, HOST_PINNED = 8 };
enum { DRIVER = 1, RESOURCE = 3, STATE = 6, CONTEXT_ENDS = 2, MODULE_LOADED = 6, FATAL_ERROR = 1 };
enum { ALLOCATE = 243, FREE = 245, LAUNCH = 307, GRAPH_LAUNCH = 514 };
enum { BEGIN_CAPTURE = 537, INSTANTIATE = 643, EXEC_DESTROY = 516, NODE_CREATED = 13, NODE_ENDS = 14, NODE_CLONED = 20 };

static const char *NAMES[1024] = {
    [136] = "cuCtxSetLimit", [ALLOCATE] = "cuMemAlloc_v2", [FREE] = "cuMemFree_v2", [LAUNCH] = "cuLaunchKernel",
    [390] = "cuGraphicsEGLRegisterImage", [GRAPH_LAUNCH] = "cuGraphLaunch", [INSTANTIATE] = "cuGraphInstantiateWithFlags",
    [722] = "cuGraphConditionalHandleCreate", [BEGIN_CAPTURE] = "cuStreamBeginCapture_v2", [EXEC_DESTROY] = "cuGraphExecDestroy",
};

// From this version on: the sizes of a kernel, a copy, an allocation and a graph. 0 is a kind that it lacks.
static const int SIZES[][5] = {
    {130500, 248, 112, 128, 56}, {130200, 224, 96, 128, 56}, {130000, 216, 96, 128, 56},
    {26, 208, 96, 128, 56},      {24, 208, 88, 128, 56},     {19, 208, 88, 120, 48},
    {18, 200, 88, 120, 48},      {14, 168, 80, 112, 0},      {0, 144, 64, 0, 0},
};

typedef void (*Callback)(void *, uint32_t, uint32_t, const void *);

static void (*_Atomic request)(uint8_t **, size_t *, size_t *);
static void (*_Atomic complete)(void *, uint32_t, uint8_t *, size_t, size_t);
static _Atomic Callback subscriber;
static void *_Atomic user_data;
static uint64_t (*_Atomic own_clock)(void);
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static uint8_t *buffer;
static size_t buffer_bytes, valid_bytes;
static _Atomic size_t attributes[16] = {[POOL_LIMIT] = 250}, subscriptions;
static _Atomic char enabled[64], listens[8][1024], has_plain_graph, has_ended, is_holding;
static _Atomic uint32_t last_correlation, flush_error;
_Atomic uint32_t mock_flushes, mock_local_bytes = 64;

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

// Takes `count` records of the largest size, and writes what this release has of them into one buffer.
static void write_records(uint32_t kind, uint64_t (*records)[32], int count) {
    size_t max_records, bytes = record_bytes(kind);
    if (!enabled[kind]) return;
    pthread_mutex_lock(&mutex);
    if (valid_bytes + count * bytes > buffer_bytes) deliver();
    if (!buffer) request(&buffer, &buffer_bytes, &max_records);
    for (int index = 0; index < count; index++, valid_bytes += bytes) memcpy(buffer + valid_bytes, records[index], bytes);
    pthread_mutex_unlock(&mutex);
}

static void emit(uint32_t kind, uint64_t *record) { record[0] |= kind, write_records(kind, (void *)record, 1); }

static void notify(uint32_t domain, uint32_t id, const void *data) {
    Callback callback = subscriber;
    if (callback && listens[domain][id]) callback(user_data, domain, id, data);
}

// `within` runs between the call's entry and its exit.
static uint32_t call_around(uint32_t id, const uint64_t *arguments, uint32_t error, void (*within)(void)) {
    uint32_t correlation = ++last_correlation;
    for (uint64_t is_over = 0; is_over < 2; is_over++) {
        if (is_over && within) within();
        notify(DRIVER, id, (uint64_t[]){is_over, 0, (uintptr_t)arguments, (uintptr_t)&error, 0, 1, 1, 0, correlation});
    }
    return correlation;
}

static uint32_t call(uint32_t id, const uint64_t *arguments, uint32_t error) { return call_around(id, arguments, error, NULL); }

static uint64_t pair(uint64_t low, uint64_t high) { return low | high << 32; }

// 48 blocks of 256 threads with 129 registers each, in context 1 of an AGX Orin.
static void kernel(const char *name, uint64_t end_ns, uint64_t duration_ns, uint32_t correlation, uint64_t node) {
    uint64_t local_bytes = 16 * 1536 * (576 + mock_local_bytes);
    uint64_t record[32] = {129ull << 48, 0, end_ns - duration_ns, end_ns, 0, pair(0, 1), pair(7, 48), pair(1, 1), pair(256, 1), 1};
    record[11] = pair(local_bytes, correlation), record[13] = (uintptr_t)name, record[24] = local_bytes;
    record[18] = node, record[19] = pair(0, node >> 32);
    emit(KERNEL, record);
}

// The one graph that is being captured, or that was captured last. A node's handle is its id.
static struct { const char *name; uint64_t duration_ns; } nodes[1024];
static uint32_t node_count, last_graph = 100, is_capturing;

static void notify_of_node(uint32_t id, uint64_t node, uint64_t original) {
    notify(RESOURCE, id, (uint64_t[]){1, 0, (uintptr_t)(uint64_t[]){0, 0, node, original, 0}});
}

static void create_node(void) { notify_of_node(NODE_CREATED, pair(node_count++, last_graph), 0); }

static void clone_nodes(void) {
    for (uint32_t node = 0; node < node_count; node++) notify_of_node(NODE_CLONED, pair(node, last_graph), pair(node, last_graph - 1));
}

// Destroys the last graph, and makes the kernels that follow the nodes of a new one.
void mock_begin_capture(void) {
    call(EXEC_DESTROY, (uint64_t[]){last_graph}, 0);
    call(BEGIN_CAPTURE, (uint64_t[2]){0}, 0), node_count = 0, last_graph++, is_capturing = 1;
}

// Instantiates what was captured and destroys the original, as programs do.
void mock_end_capture(void) {
    uint64_t handle = ++last_graph;
    call_around(INSTANTIATE, (uint64_t[3]){(uintptr_t)&handle}, 0, clone_nodes), is_capturing = 0;
    for (uint32_t node = 0; node < node_count; node++) notify_of_node(NODE_ENDS, pair(node, last_graph - 1), 0);
}

void mock_replay(void) {
    uint32_t correlation = call(GRAPH_LAUNCH, NULL, 0);
    for (uint32_t node = 0; node < node_count; node++) {
        kernel(nodes[node].name, now_ns(), nodes[node].duration_ns, correlation, pair(node, last_graph));
    }
}

// A kernel, or a copy of 4,096 bytes to the device if name is NULL. A duration of 0 leaves the record without times.
void mock_run(const char *name, uint64_t duration_ns) {
    if (is_capturing) {
        nodes[node_count].name = name, nodes[node_count].duration_ns = duration_ns;
        return (void)call_around(LAUNCH, NULL, 0, create_node);
    }
    uint32_t correlation = call(name ? LAUNCH : 0, NULL, 0);
    uint64_t end_ns = duration_ns ? now_ns() : 0;
    if (name) return kernel(name, end_ns, duration_ns, correlation, 0);
    emit(MEMCPY, (uint64_t[32]){pair(0, 1), 4096, end_ns - duration_ns, end_ns, pair(0, 1), pair(7, correlation)});
}

// Graph 5: ten nodes of 100 ns, one after the other.
void mock_graph(void) {
    uint32_t correlation = call(GRAPH_LAUNCH, NULL, 0);
    uint64_t end_ns = now_ns();
    if (enabled[GRAPH] && enabled[MEMCPY] && version() < 24) abort();
    if (enabled[KERNEL] && version() == 130000 && !attributes[HOST_PINNED]) abort();
    if (enabled[GRAPH]) return emit(GRAPH, (uint64_t[32]){pair(0, correlation), end_ns - 1000, end_ns, pair(0, 5), pair(1, 7)});
    has_plain_graph = 1;
    if (enabled[KERNEL] && version() == 28 && setting("MOCK_DRIVER_VERSION", 0) >= 13000) abort();
    for (int node = 9; node >= 0; node--) kernel("node", end_ns - 100 * node, 100, correlation, pair(node, 5));
}

// Allocates, or frees if bytes is 0. More than 64 GiB is not to be had.
void mock_memory(uint64_t address, uint64_t bytes) {
    uint32_t error = bytes > 64ull << 30 ? 2 : 0;
    call(bytes ? ALLOCATE : FREE, (uint64_t[]){bytes ? (uintptr_t)&address : address, bytes}, error);
    if (!error) emit(MEMORY, (uint64_t[32]){pair(0, bytes ? 1 : 2), 3, address, bytes, now_ns(), 0, 0, 1});
}

// A call of the driver's that succeeds. The first argument is 0, and the next two are `number`.
void mock_call(const char *name, uint64_t number) {
    for (uint32_t id = 0; id < 1024; id++) {
        if (NAMES[id] && !strcmp(NAMES[id], name)) call(id, (uint64_t[]){0, number, number}, 0);
    }
}

void mock_load_module(const void *bytes, size_t length) {
    notify(RESOURCE, MODULE_LOADED, (uint64_t[]){1, 0, (uintptr_t)(uint64_t[]){1, length, (uintptr_t)bytes}});
}

int mock_shows_modules(void) { return listens[RESOURCE][MODULE_LOADED]; }
void mock_reset(void) { notify(RESOURCE, CONTEXT_ENDS, (uint64_t[3]){1}); }

void mock_fault(const char *fault, uint32_t number) {
    if (!strcmp(fault, "flush")) {  // Each flush gives this error, and nothing is recorded, until it is 0 again.
        flush_error = number, enabled[KERNEL] = !number;
    } else if (!strcmp(fault, "hold")) {  // As while a kernel runs, only a forced flush delivers.
        is_holding = number;
    } else if (!strcmp(fault, "cut")) {  // Five records that cannot be read.
        write_records(KERNEL, (uint64_t[5][32]){{0}}, 5);
    } else if (!strcmp(fault, "fatal")) {
        notify(STATE, FATAL_ERROR, (uint64_t[]){number, (uintptr_t) "out of slots"});
        has_ended = 1, subscriber = NULL, enabled[KERNEL] = enabled[MEMCPY] = enabled[MEMORY] = 0;
    }
}

int cuptiActivityGetNextRecord(uint8_t *start, size_t bytes, uint8_t **record) {
    uint8_t *next = *record ? *record + record_bytes(**record) : start;
    return next >= start + bytes ? END_OF_BUFFER : !*next ? INVALID_KIND : (*record = next, 0);
}

int cuptiActivityFlushAll(uint32_t is_forced) {
    if (!request) return INVALID_OPERATION;
    mock_flushes++;
    pthread_mutex_lock(&mutex);
    if (is_forced || !is_holding) deliver();
    pthread_mutex_unlock(&mutex);
    return flush_error;
}

int cuptiSubscribe(size_t *handle, Callback callback, void *data) {
    if (has_ended) abort();
    int refusal = subscriber ? TAKEN : setting("MOCK_CUPTI_REFUSAL", 0);
    if (!refusal) user_data = data, subscriber = callback, *handle = ++subscriptions;
    return refusal;
}

int cuptiUnsubscribe(size_t handle) {
    if (handle != subscriptions || !subscriber) return INVALID_PARAMETER;
    for (int index = 0; index < 8 * 1024; index++) listens[index / 1024][index % 1024] = 0;
    return subscriber = NULL, 0;
}

int cuptiEnableCallback(uint32_t is_on, size_t handle, uint32_t domain, uint32_t id) {
    if (handle != subscriptions || !subscriber || (domain == STATE && version() < 20)) return INVALID_PARAMETER;
    if (is_on && id == setting("MOCK_CUPTI_REFUSED_CALLBACK", 0)) return INVALID_PARAMETER;
    return listens[domain][id] = is_on, 0;
}

int cuptiActivityEnable(uint32_t kind) {
    if (has_ended || (kind == GRAPH && has_plain_graph)) abort();
    if (kind == setting("MOCK_CUPTI_REFUSED_KIND", 0)) return NOT_COMPATIBLE;
    return record_bytes(kind) ? (enabled[kind] = 1, 0) : INVALID_KIND;
}

// 13.0.48 can deadlock with a thread that launches, so no other thread may call this.
int cuptiActivityDisable(uint32_t kind) {
    char thread[16];
    pthread_getname_np(pthread_self(), thread, sizeof thread);
    if (kind == KERNEL && version() == 130000 && !strcmp(thread, "tegralens")) abort();
    return enabled[kind] = 0, 0;
}

int cuptiActivitySetAttribute(uint32_t attribute, size_t *bytes, void *value) {
    size_t number = 0;
    return memcpy(&number, value, *bytes), attributes[attribute] = number, 0;
}

int cuptiActivityGetAttribute(uint32_t attribute, size_t *bytes, size_t *value) { return *value = attributes[attribute], 0; }
int cuptiFinalize(void) { return has_ended = 1, subscriber = NULL, 0; }
int cuptiGetCallbackName(uint32_t domain, uint32_t id, const char **name) { return id < 1024 && (*name = NAMES[id]) ? 0 : 1; }
int cuptiGetContextId(void *context, uint32_t *id) { return *id = 1, 0; }
int cuptiGetDeviceId(void *context, uint32_t *id) { return *id = 0, 0; }
int cuptiGetGraphNodeId(void *node, uint64_t *id) { return *id = (uintptr_t)node, 0; }
int cuptiGetVersion(uint32_t *out) { return *out = version(), 0; }
int cuptiGetTimestamp(uint64_t *out) { return *out = now_ns(), 0; }
int cuptiActivityRegisterTimestampCallback(uint64_t (*clock)(void)) { return own_clock = clock, 0; }
int cuptiActivityRegisterCallbacks(void *on_request, void *on_complete) { return request = on_request, complete = on_complete, 0; }
int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *dropped) { return *dropped = 0, 0; }
