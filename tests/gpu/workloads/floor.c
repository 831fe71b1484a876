// The least that any CUPTI tracer costs: it takes the records of the mode `kernels`, counts them, and keeps nothing.
// At the exit it writes the number of kernels to the file that FLOOR_COUNT_FILE names, if any.
// With FLOOR_IS_IDLE it only subscribes to CUPTI, and asks for no callback and no record.
#include <cupti.h>
#include <stdio.h>
#include <stdlib.h>

enum { BUFFER_BYTES = 1 << 20 };

static _Atomic unsigned long kernels;

static void request(uint8_t **buffer, size_t *bytes, size_t *max_records) {
    *buffer = malloc(BUFFER_BYTES);
    *bytes = BUFFER_BYTES;
    *max_records = 0;
}

static void complete(CUcontext context, uint32_t stream, uint8_t *buffer, size_t bytes, size_t valid_bytes) {
    unsigned long found = 0;
    for (CUpti_Activity *record = NULL; cuptiActivityGetNextRecord(buffer, valid_bytes, &record) == CUPTI_SUCCESS;) {
        found += record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
    }
    kernels += found;
    free(buffer);
}

static void write_count(void) {
    cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    FILE *file = fopen(getenv("FLOOR_COUNT_FILE"), "w");
    fprintf(file, "%lu\n", kernels);
    fclose(file);
}

static void ignore(void *data, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *details) {}

int InitializeInjection(void) {
    static CUpti_SubscriberHandle subscriber;
    if (getenv("FLOOR_IS_IDLE")) return cuptiSubscribe(&subscriber, ignore, NULL) == CUPTI_SUCCESS;
    cuptiActivityRegisterCallbacks(request, complete);
    cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY);
    cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMSET);
    cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMORY2);
    if (getenv("FLOOR_COUNT_FILE")) atexit(write_count);
    return 1;
}
