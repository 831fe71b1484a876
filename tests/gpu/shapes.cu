// A few launches in which no two fields of a CUPTI record are equal, for capture_cupti.sh.
namespace shapes {
template <typename T>
__global__ void reverse(T *data) {
    __shared__ T tile[96];
    tile[threadIdx.x] = data[threadIdx.x];
    __syncthreads();
    data[threadIdx.x] = tile[95 - threadIdx.x];
}
}  // namespace shapes

extern "C" __global__ void node(float *data) { data[0] += 1; }

int main() {
    static float host[1024];
    float *data;
    cudaStream_t stream;
    cudaMalloc(&data, sizeof host);
    cudaStreamCreate(&stream);
    cudaMemcpy(data, host, 4000, cudaMemcpyHostToDevice);
    cudaMemset(data, 1, 3000);
    cudaMemcpy(data + 512, data, 1000, cudaMemcpyDeviceToDevice);
    for (int i = 0; i < 2; i++) shapes::reverse<<<dim3(11, 3, 5), dim3(32, 2, 4), 2048>>>(data);
    node<<<9, 1, 0, stream>>>(data);

    cudaGraph_t graph;
    cudaGraphExec_t instance;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed);
    cudaMemsetAsync(data, 0, 256, stream);
    for (int i = 0; i < 2; i++) node<<<1, 1, 0, stream>>>(data);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&instance, graph, 0);
    cudaGraphLaunch(instance, stream);
    for (int i = 0; i < 2; i++) cudaMemcpy(host, data, 2000, cudaMemcpyDeviceToHost);

    void *pinned, *pooled;
    cudaArray_t array;
    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    cudaMallocHost(&pinned, 5000);
    cudaMallocArray(&array, &format, 64, 32);
    cudaMallocAsync(&pooled, 6000, stream);
    cudaFreeAsync(pooled, stream);
    cudaFreeHost(pinned);
    return cudaDeviceSynchronize();
}
