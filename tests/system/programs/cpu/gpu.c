// Two OpenCL kernels, for the cameras in this folder. Python loads it as a library.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

static cl_command_queue queue;
static cl_kernel kernels[2];

void gpu_start(void) {
    const char *source = "kernel void detect(global int *cells) { cells[get_global_id(0)] += 1; }"
                         "kernel void track(global int *cells) { cells[get_global_id(0)] *= 3; }";
    cl_platform_id platform;
    cl_device_id device;
    clGetPlatformIDs(1, &platform, NULL);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    clBuildProgram(program, 0, NULL, NULL, NULL, NULL);
    cl_mem cells = clCreateBuffer(context, CL_MEM_READ_WRITE, 4096 * sizeof(int), NULL, NULL);
    for (int index = 0; index < 2; index++) {
        kernels[index] = clCreateKernel(program, index ? "track" : "detect", NULL);
        clSetKernelArg(kernels[index], 0, sizeof cells, &cells);
    }
}

void gpu_run(int kernel) {
    size_t size = 4096;
    clEnqueueNDRangeKernel(queue, kernels[kernel], 1, NULL, &size, NULL, 0, NULL, NULL);
    clFinish(queue);
}
