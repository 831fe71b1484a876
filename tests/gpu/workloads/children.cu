// A kernel that launches another, which CUPTI does not show. It needs -rdc=true -lcudadevrt.
#include <cstdio>

__device__ int count;

__global__ void child() { atomicAdd(&count, 1); }
__global__ void parent() { child<<<1, 1>>>(); }

int main() {
    int children = 0;
    parent<<<3, 1>>>();
    cudaMemcpyFromSymbol(&children, count, sizeof children);
    printf("{\"children\": %d}\n", children);
    return children != 3;
}
