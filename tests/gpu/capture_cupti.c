// An injection library that prints the first CUPTI records of each sort: the release's version, the bytes, the
// kernel's name, and the fields as NVIDIA's headers read them. capture_cupti.sh builds it.
#include <cupti.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { BUFFER_BYTES = 1 << 20, EACH_SORT = 1 };

static uint32_t version;

#define PRINT_COMMON(r)                                                                                        \
    fprintf(stderr, "%" PRIu64 " %" PRIu64 " %u %u %u %u %u ", r->start, r->end, r->correlationId, r->deviceId, \
            r->contextId, r->streamId, r->graphId)

static void print_bytes(const CUpti_Activity *record, size_t bytes, const char *name) {
    fprintf(stderr, "record %u\t", version);
    for (size_t i = 0; i < bytes; i++) fprintf(stderr, "%02x", ((const uint8_t *)record)[i]);
    fprintf(stderr, "\t%s\t", name);
}

static void print_other(const CUpti_Activity *record, size_t bytes) {
    const CUpti_ActivityMemory3 *m = (const void *)record;
    const CUpti_ActivityMemoryPool2 *p = (const void *)record;
    const CUpti_ActivityGraphTrace *g = (const void *)record;
    print_bytes(record, bytes, "-");
    if (record->kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE) {
        PRINT_COMMON(g);
        fprintf(stderr, "graph\n");
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMORY_POOL) {
        int is_gone = p->memoryPoolOperationType == CUPTI_ACTIVITY_MEMORY_POOL_OPERATION_TYPE_DESTROYED;
        fprintf(stderr, "%" PRIu64 " %" PRIu64 " pool %" PRIu64 "\n", p->timestamp, p->address, is_gone ? 0 : p->size);
    } else if (m->memoryPoolConfig.memoryPoolType == CUPTI_ACTIVITY_MEMORY_POOL_TYPE_LOCAL) {
        fprintf(stderr, "%" PRIu64 " %" PRIu64 " pool %" PRIu64 "\n", m->timestamp, m->memoryPoolConfig.address,
                m->memoryPoolConfig.pool.size);
    } else if (m->memoryOperationType == CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE) {
        fprintf(stderr, "%" PRIu64 " %" PRIu64 " free\n", m->timestamp, m->address);
    } else {
        const char *kinds[] = {"?", "?", "pinned", "device", "array", "managed", "static", "static"};
        fprintf(stderr, "%" PRIu64 " %" PRIu64 " %s %" PRIu64 " %u\n", m->timestamp, m->address, kinds[m->memoryKind % 8],
                m->bytes, m->contextId);
    }
}

static void print_record(const CUpti_Activity *record, size_t bytes) {
    if (record->kind >= CUPTI_ACTIVITY_KIND_MEMORY2) return print_other(record, bytes);
    const CUpti_ActivityKernel9 *k = (const void *)record;
    const CUpti_ActivityMemcpy5 *c = (const void *)record;
    const CUpti_ActivityMemset4 *s = (const void *)record;
    int is_kernel = record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
    int is_copy = record->kind == CUPTI_ACTIVITY_KIND_MEMCPY;

    static int seen[256];
    if (seen[is_kernel ? 16 + (k->streamId + k->gridX + 64 * !!k->graphId) % 240 : is_copy ? c->copyKind : 0]++ >= EACH_SORT) return;
    print_bytes(record, bytes, is_kernel ? k->name : "-");
    if (is_kernel) {
        PRINT_COMMON(k);
        fprintf(stderr, "kernel [%d, %d, %d] [%d, %d, %d] %u %d %d %u %" PRIu64 "\n", k->gridX, k->gridY, k->gridZ, k->blockX, k->blockY,
                k->blockZ, k->registersPerThread, k->staticSharedMemory, k->dynamicSharedMemory, k->localMemoryPerThread,
                k->localMemoryTotal_v2);
    } else if (is_copy) {
        PRINT_COMMON(c);
        fprintf(stderr, "copy %u %u %u %" PRIu64 "\n", c->copyKind, c->srcKind, c->dstKind, c->bytes);
    } else {
        PRINT_COMMON(s);
        fprintf(stderr, "memset %" PRIu64 "\n", s->bytes);
    }
}

static void request(uint8_t **buffer, size_t *bytes, size_t *max_records) {
    *buffer = calloc(1, BUFFER_BYTES);
    *bytes = BUFFER_BYTES;
    *max_records = 0;
}

static void complete(CUcontext context, uint32_t stream, uint8_t *buffer, size_t bytes, size_t valid_bytes) {
    CUpti_Activity *record = NULL;
    int has_record = cuptiActivityGetNextRecord(buffer, valid_bytes, &record) == CUPTI_SUCCESS;
    while (has_record) {
        CUpti_Activity *current = record;
        has_record = cuptiActivityGetNextRecord(buffer, valid_bytes, &record) == CUPTI_SUCCESS;
        print_record(current, (has_record ? (uint8_t *)record : buffer + valid_bytes) - (uint8_t *)current);
    }
    free(buffer);
}

static void flush(void) { cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED); }

int InitializeInjection(void) {
    cuptiGetVersion(&version);
    cuptiActivityRegisterCallbacks(request, complete);
    atexit(flush);
    if (getenv("WHOLE_GRAPHS")) return cuptiActivityEnable(CUPTI_ACTIVITY_KIND_GRAPH_TRACE), 1;
    cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMORY2);
    cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMORY_POOL);
    cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY);
    cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMSET);
    return 1;
}
