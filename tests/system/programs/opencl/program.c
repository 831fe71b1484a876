// OpenCL programs for the checks and the benchmark, on the first platform whose name holds a word. Each prints JSON.
//   program WORD whole EACH   four threads launch EACH kernels, and treat their events in four ways
//   program WORD turns        for each line "LOOPS WAITS", 200 kernels; it waits after each if WAITS is 1
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CHECK(call) \
    if (call) fprintf(stderr, "line %d: %s\n", __LINE__, #call), exit(1)

enum Way { NO_EVENT, AT_ONCE, LATE, NEVER, WAYS };
enum { TURN_KERNELS = 200, BUFFER_BYTES = 1 << 20 };

static const char *names[] = {"no_event", "at_once", "late", "never"};
static const char *source =
    "#define COUNTER(name) kernel void name(global int *count) { atomic_inc(count); }\n"
    "COUNTER(no_event) COUNTER(at_once) COUNTER(late) COUNTER(never)\n"
    "kernel void spin(global float *out, int loops) { float x = *out; while (loops--) x = x * 0.5f + 1; *out = x; }";

static cl_device_id device;
static cl_context context;
static cl_program program;
static int each;

static double now_s(void) {
    struct timespec now;
    return clock_gettime(CLOCK_MONOTONIC, &now), now.tv_sec + now.tv_nsec / 1e9;
}

static cl_kernel kernel_with_buffer(const char *name, cl_command_queue queue, cl_mem *buffer) {
    cl_kernel kernel = clCreateKernel(program, name, NULL);
    *buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, BUFFER_BYTES, NULL, NULL);
    CHECK(clSetKernelArg(kernel, 0, sizeof *buffer, buffer));
    CHECK(clEnqueueFillBuffer(queue, *buffer, &(int){0}, sizeof(int), 0, BUFFER_BYTES, 0, NULL, NULL) || clFinish(queue));
    return kernel;
}

static void *launch_all(void *argument) {
    enum Way way = (size_t)argument;
    cl_queue_properties any_order[] = {CL_QUEUE_PROPERTIES, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 0};
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, way == LATE ? any_order : NULL, NULL);
    if (!queue) queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
    cl_mem buffer;
    cl_kernel kernel = kernel_with_buffer(names[way], queue, &buffer);
    cl_event *events = calloc(each, sizeof *events);
    for (int index = 0; index < each; index++) {
        CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &(size_t){1}, NULL, 0, NULL, way == NO_EVENT ? NULL : &events[index]));
        CHECK(way == AT_ONCE && clReleaseEvent(events[index]));
    }
    int counted;
    CHECK(clFinish(queue) || clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof counted, &counted, 0, NULL, NULL));
    CHECK(counted != each);
    cl_ulong start_ns;
    CHECK(way == NEVER && !clGetEventProfilingInfo(events[0], CL_PROFILING_COMMAND_START, sizeof start_ns, &start_ns, NULL));
    CHECK(way != NEVER && (clReleaseMemObject(buffer) || clReleaseKernel(kernel) || clReleaseCommandQueue(queue)));
    for (int index = 0; way == LATE && index < each; index++) CHECK(clReleaseEvent(events[index]));
    return NULL;
}

static void whole(void) {
    pthread_t threads[WAYS];
    for (size_t way = 0; way < WAYS; way++) pthread_create(&threads[way], NULL, launch_all, (void *)way);
    for (size_t way = 0; way < WAYS; way++) pthread_join(threads[way], NULL);
    printf("{\"kernels\": %d}\n", WAYS * each);
}

static void turns(void) {
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
    cl_mem buffer;
    cl_kernel kernel = kernel_with_buffer("spin", queue, &buffer);
    for (int loops, waits; scanf("%d %d", &loops, &waits) == 2; fflush(stdout)) {
        CHECK(clSetKernelArg(kernel, 1, sizeof loops, &loops));
        double start_s = now_s();
        for (int index = 0; index < TURN_KERNELS; index++) {
            CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &(size_t){1}, NULL, 0, NULL, NULL) || waits && clFinish(queue));
        }
        CHECK(clFinish(queue));
        printf("{\"us\": %f}\n", (now_s() - start_s) * 1e6 / TURN_KERNELS);
    }
}

int main(int count, char **arguments) {
    cl_platform_id platforms[16];
    cl_uint found;
    CHECK(count < 3 || clGetPlatformIDs(16, platforms, &found));
    for (char name[256]; !device && found--;) {
        CHECK(clGetPlatformInfo(platforms[found], CL_PLATFORM_NAME, sizeof name, name, NULL));
        if (strstr(name, arguments[1])) clGetDeviceIDs(platforms[found], CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    }
    CHECK(!device || !(context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL)));
    program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    CHECK(clBuildProgram(program, 1, &device, NULL, NULL, NULL));
    each = count > 3 ? atoi(arguments[3]) : 0;
    strcmp(arguments[2], "turns") ? whole() : turns();
}
