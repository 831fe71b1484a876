// Stands in for libcupti. mock_run() plays the part of the GPU: it writes records into the probe's buffers, with the
// sizes and offsets of CUPTI 13.0, or of 10.2 if MOCK_CUPTI_VERSION is 12. MOCK_CUPTI_REFUSAL makes cuptiSubscribe fail.
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { END_OF_BUFFER = 12, MEMCPY = 1, KERNEL = 10 };

static void (*request)(uint8_t **, size_t *, size_t *);
static void (*complete)(void *, uint32_t, uint8_t *, size_t, size_t);
static uint64_t (*own_clock)(void);
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static uint8_t *buffer;
static size_t buffer_bytes, valid_bytes;
static int is_enabled;

static int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
static int version(void) { return setting("MOCK_CUPTI_VERSION", 130001); }
static size_t record_bytes(uint32_t kind) { return version() == 12 ? (kind == KERNEL ? 144 : 64) : (kind == KERNEL ? 216 : 96); }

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

// A kernel, or a copy of 4,096 bytes to the device if name is NULL. A duration of 0 leaves the record without times.
void mock_run(const char *name, uint64_t duration_ns) {
    if (!is_enabled) return;
    uint32_t kind = name ? KERNEL : MEMCPY;
    size_t max_records;
    pthread_mutex_lock(&mutex);
    if (valid_bytes + record_bytes(kind) > buffer_bytes) deliver();
    if (!buffer) request(&buffer, &buffer_bytes, &max_records);
    uint8_t *record = memset(buffer + valid_bytes, 0, record_bytes(kind));
    valid_bytes += record_bytes(kind);

    uint64_t end_ns = duration_ns ? now_ns() : 0, start_ns = end_ns - duration_ns, copied_bytes = 4096;
    memcpy(record, &kind, 4);
    memcpy(record + 16, &start_ns, 8);
    memcpy(record + 24, &end_ns, 8);
    if (name) {
        memcpy(record + 104, &name, 8);
    } else {
        record[4] = 1;
        memcpy(record + 8, &copied_bytes, 8);
    }
    pthread_mutex_unlock(&mutex);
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

int cuptiSubscribe(void **subscriber, void *callback, void *data) { return setting("MOCK_CUPTI_REFUSAL", 0); }
int cuptiUnsubscribe(void *subscriber) { return 0; }
int cuptiGetVersion(uint32_t *out) { return *out = version(), 0; }
int cuptiActivityRegisterTimestampCallback(uint64_t (*clock)(void)) { return own_clock = clock, 0; }
int cuptiActivitySetAttribute(uint32_t attribute, size_t *bytes, void *value) { return 0; }
int cuptiActivityRegisterCallbacks(void *on_request, void *on_complete) { return request = on_request, complete = on_complete, 0; }
int cuptiActivityEnable(uint32_t kind) { return is_enabled |= kind == KERNEL, 0; }
int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *dropped) { return *dropped = 0, 0; }
