// Loads OpenCL, writes to a buffer and unloads it at once, twice, as a program with plugins does.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <assert.h>
#include <dlfcn.h>
#include <unistd.h>

#define CALL(name, ...) ((__typeof__(&name))dlsym(loader, #name))(__VA_ARGS__)

int main(void) {
    for (int round = 0; round < 2; round++) {
        void *loader = dlopen("libOpenCL.so.1", RTLD_NOW);
        cl_platform_id platform;
        cl_device_id device;
        assert(!CALL(clGetPlatformIDs, 1, &platform, NULL));
        assert(!CALL(clGetDeviceIDs, platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
        cl_context context = CALL(clCreateContext, NULL, 1, &device, NULL, NULL, NULL);
        cl_command_queue queue = CALL(clCreateCommandQueueWithProperties, context, device, NULL, NULL);
        cl_mem buffer = CALL(clCreateBuffer, context, CL_MEM_READ_WRITE, sizeof round, NULL, NULL);
        assert(!CALL(clEnqueueWriteBuffer, queue, buffer, CL_TRUE, 0, sizeof round, &round, 0, NULL, NULL));
        dlclose(loader);
        usleep(200000);
    }
}
