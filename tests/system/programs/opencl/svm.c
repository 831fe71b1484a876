// Gets shared virtual memory of 1, 2, 4 and 8 KiB, and frees all but the last, each in another way.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>

static void free_them(cl_command_queue queue, cl_uint count, void *blocks[], void *context) {
    while (count-- > 0) clSVMFree(context, blocks[count]);
}

int main(void) {
    cl_context context = clCreateContextFromType(NULL, CL_DEVICE_TYPE_ALL, NULL, NULL, NULL);
    cl_device_id device;
    clGetContextInfo(context, CL_CONTEXT_DEVICES, sizeof device, &device, NULL);
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
    void *blocks[4];
    for (int index = 0; index < 4; index++) blocks[index] = clSVMAlloc(context, CL_MEM_READ_WRITE, 1024 << index, 0);
    clSVMFree(context, blocks[0]);
    return clEnqueueSVMFree(queue, 1, &blocks[1], NULL, NULL, 0, NULL, NULL) ||
           clEnqueueSVMFree(queue, 1, &blocks[2], free_them, context, 0, NULL, NULL) || clFinish(queue);
}
