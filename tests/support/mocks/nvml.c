// Stands in for libnvidia-ml.so.1: one GPU at 63% and 1,200 MHz. Process 4242 is in both of its process lists.
#include <stddef.h>

#ifndef GIBIBYTE
#define GIBIBYTE (1ull << 30)
#endif

enum { SUCCESS = 0, INSUFFICIENT_SIZE = 7 };

typedef struct {
    unsigned pid;
    unsigned long long bytes;
    unsigned gpu_instance, compute_instance;
} Process;

static int list_one(unsigned *count, Process *processes, unsigned long long bytes) {
    int has_room = *count >= 1 && processes != NULL;
    *count = 1;
    if (!has_room) return INSUFFICIENT_SIZE;
    processes[0] = (Process){4242, bytes, ~0u, ~0u};
    return SUCCESS;
}

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 1, SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) { return *device = device, SUCCESS; }
int nvmlDeviceGetUtilizationRates(void *device, unsigned rates[2]) { return rates[0] = 63, rates[1] = 9, SUCCESS; }
int nvmlDeviceGetClockInfo(void *device, unsigned clock, unsigned *megahertz) { return *megahertz = 1200, SUCCESS; }

int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, Process *processes) {
    return list_one(count, processes, 3 * GIBIBYTE);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(void *device, unsigned *count, Process *processes) {
    return list_one(count, processes, GIBIBYTE);
}

#ifdef SHARES
typedef struct {
    unsigned pid;
    unsigned long long time_us;
    unsigned sm, memory, encoder, decoder;
} Share;

// With SHARES=1, process 4242 has two thirds of the load, and one that no table lists has the rest. With 0 it never
// has a sample, as a driver that cannot tell might.
int nvmlDeviceGetProcessUtilization(void *device, Share *shares, unsigned *count, unsigned long long since_us) {
    enum { NOT_FOUND = 6 };
    if (!SHARES) return NOT_FOUND;
    *count = 3;
    if (!shares) return INSUFFICIENT_SIZE;
    shares[0] = (Share){4242, since_us + 1, 42}, shares[1] = (Share){9, since_us + 2, 21}, shares[2] = (Share){7, 0, ~0u};
    return SUCCESS;
}
#endif
