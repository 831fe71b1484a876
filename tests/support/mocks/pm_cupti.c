// Stands in for a libcupti with PM sampling, on a GPU whose counters never move. The file `fault` may name what goes
// wrong, or a `roomy` chip. Each function takes a struct whose fields are words, of which the first two are its size and a null.
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_PARAMETER = 1, OUT_OF_MEMORY = 8, BUSY = 26, NOT_SUPPORTED = 27, NO_PRIVILEGE = 35 };

#define OF_PEAK ".avg.pct_of_peak_sustained_elapsed"

// Two of one slot take two passes.
static const struct Metric { const char *name; int slot; double value; } metrics[] = {
    {"sm__cycles_active" OF_PEAK, 0, 90},
    {"sm__warps_active_realtime" OF_PEAK, 1, 40.5},
    {"sm__pipe_tensor_cycles_active_realtime" OF_PEAK, 2, 70},
    {"mcc__dram_throughput_op_read" OF_PEAK, 3, 10},
    {"mcc__dram_throughput_op_write" OF_PEAK, 3, 5},
    {"lts__t_sectors.sum", 4, 1000},
    {"sm__warps_active.sum", 1, 7},
    {0},
};

static uint64_t (*now_ns)(void), period_ns, reached_ns, first_ns, samples, decodings;
static const char *configuration;

static const struct Metric *find(const char *name) {
    const struct Metric *metric = metrics;
    while (metric->name && strcmp(metric->name, name)) metric++;
    return metric->name ? metric : NULL;
}

static int has_fault(const char *name) {
    char word[32] = "";
    FILE *file = fopen("fault", "r");
    if (file) fscanf(file, "%31s", word), fclose(file);
    return !strcmp(word, name);
}

int cuptiActivityRegisterTimestampCallback(uint64_t (*clock)(void)) { return now_ns = clock, 0; }
int cuptiProfilerInitialize(size_t *fields) { return 0; }
int cuptiDeviceGetChipName(const char **fields) { return fields[3] = has_fault("chip") ? "gv11b" : "ga10b", 0; }
int cuptiPmSamplingGetCounterAvailability(size_t *fields) { return fields[3] = 8, has_fault("privilege") ? NO_PRIVILEGE : 0; }

// A host is the number of passes of what it was given, and so is its image.
int cuptiProfilerHostInitialize(char **fields) {
    if (strcmp(fields[3], "GA10B")) return strcmp(fields[3], "GV11B") ? INVALID_PARAMETER : NOT_SUPPORTED;
    return fields[5] = calloc(1, 1), 0;
}

int cuptiProfilerHostConfigAddMetrics(char **fields) {
    char taken[8] = {0};
    for (size_t index = 0; index < (size_t)fields[4]; index++) {
        const struct Metric *metric = find(((char **)fields[3])[index]);
        if (!metric) return INVALID_PARAMETER;
        if (++taken[has_fault("roomy") ? index : metric->slot] > *fields[2]) ++*fields[2];
    }
    return 0;
}

int cuptiProfilerHostDeinitialize(char **fields) { return free(fields[2]), 0; }
int cuptiProfilerHostGetConfigImageSize(size_t *fields) { return fields[3] = 1, 0; }
int cuptiProfilerHostGetConfigImage(char **fields) { return *fields[4] = *fields[2], 0; }
int cuptiProfilerHostGetNumOfPasses(size_t *fields) { return fields[4] = *(char *)fields[3], 0; }

int cuptiPmSamplingEnable(size_t *fields) { return has_fault("busy") ? BUSY : 0; }

// A chip that samples only by `cycles` has a clock of 500 MHz.
int cuptiPmSamplingSetConfig(size_t *fields) {
    int is_by_time = (uint32_t)fields[7];
    if (is_by_time && has_fault("cycles")) return NOT_SUPPORTED;
    return configuration = (char *)fields[4], period_ns = fields[6] * (is_by_time ? 1 : 2), 0;
}

int cuptiPmSamplingGetCounterDataSize(size_t *fields) { return fields[6] = 8, 0; }
int cuptiPmSamplingStart(size_t *fields) { return reached_ns = now_ns(), 0; }
int cuptiPmSamplingStop(size_t *fields) { return 0; }
int cuptiPmSamplingDisable(size_t *fields) { return 0; }
int cuptiPmSamplingCounterDataImageInitialize(size_t *fields) { return 0; }

int cuptiPmSamplingDecodeData(size_t *fields) {
    // The real one reads it again here too.
    if (*configuration != 1 || has_fault("crash")) raise(SIGKILL);
    if (++decodings == 5 && has_fault("overflow")) return OUT_OF_MEMORY;
    first_ns = reached_ns, samples = (now_ns() - first_ns) / period_ns;
    if (samples > 256) samples = 256;
    return reached_ns += samples * period_ns, 0;
}

int cuptiPmSamplingGetCounterDataInfo(size_t *fields) { return fields[6] = samples, 0; }

int cuptiPmSamplingCounterDataGetSampleInfo(size_t *fields) {
    return fields[6] = first_ns + fields[5] * period_ns, fields[7] = fields[6] + period_ns, 0;
}

int cuptiProfilerHostEvaluateToGpuValues(size_t *fields) {
    for (size_t index = 0; index < fields[7]; index++) ((double *)fields[8])[index] = find(((char **)fields[6])[index])->value;
    return 0;
}
