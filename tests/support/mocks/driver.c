// Stands in for libcuda.so.1 on an AGX Orin: CUDA 10.2, or what MOCK_DRIVER_VERSION says.
#include <stdlib.h>
#include <unistd.h>

// It finds no device while the file `no-gpu` exists.
int cuInit(unsigned flags) { return access("no-gpu", F_OK) == 0 ? 100 : 0; }
int cuLaunchKernel() { abort(); }

int cuDriverGetVersion(int *version) {
    *version = getenv("MOCK_DRIVER_VERSION") ? atoi(getenv("MOCK_DRIVER_VERSION")) : 10020;
    return 0;
}

int cuDeviceGetAttribute(int *value, unsigned attribute, int device) {
    static const int values[128] = {[16] = 16, [39] = 1536, [75] = 8, [76] = 7, [81] = 164 << 10, [82] = 65536, [106] = 16, [111] = 1024};
    return device == 0 && attribute < 128 && (*value = values[attribute]) ? 0 : 1;
}

// The probe has a context only within CUPTI's callbacks, where a call into CUDA can hang.
int cuCtxGetLimit(size_t *bytes, unsigned limit) { abort(); }
int cuCtxGetDevice(int *device) { abort(); }
