// The least that any CUPTI tracer costs: it takes the records of the mode `kernels`, counts them, and keeps nothing.
#include <cupti.h>
#include <stdlib.h>

enum { BUFFER_BYTES = 1 << 20 };

static volatile unsigned long records;

static void request(uint8_t **buffer, size_t *bytes, size_t *max_records) {
    *buffer = malloc(BUFFER_BYTES);
    *bytes = BUFFER_BYTES;
    *max_records = 0;
}

static void complete(CUcontext context, uint32_t stream, uint8_t *buffer, size_t bytes, size_t valid_bytes) {
    for (CUpti_Activity *record = NULL; cuptiActivityGetNextRecord(buffer, valid_bytes, &record) == CUPTI_SUCCESS;) records++;
    free(buffer);
}

int InitializeInjection(void) {
    cuptiActivityRegisterCallbacks(request, complete);
    cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY);
    cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMSET);
    cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMORY2);
    return 1;
}
