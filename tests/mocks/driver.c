// Stands in for libcuda.so.1: CUDA 10.2, or what MOCK_DRIVER_VERSION says.
#include <stdlib.h>

int cuDriverGetVersion(int *version) {
    *version = getenv("MOCK_DRIVER_VERSION") ? atoi(getenv("MOCK_DRIVER_VERSION")) : 10020;
    return 0;
}
