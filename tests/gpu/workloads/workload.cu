// CUDA programs for the checks and the benchmark. Usage: workload NAME [NUMBER [NUMBER]]; main() lists them.
// Each prints one line of JSON. `tick` and `node` add to a counter, so the GPU itself confirms how many ran.
#include <cuda.h>
#include <cuda_runtime.h>
#include <nvtx3/nvToolsExt.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#define CHECK(call)                                                         \
    if (int code = (call)) {                                                \
        fprintf(stderr, "line %d: %s gave %d\n", __LINE__, #call, code);    \
        exit(1);                                                            \
    }

constexpr int GRAPH_NODES = 200;
constexpr size_t MIB = 1 << 20;

// An addition takes up to 0.1 µs longer at some addresses than at others, which is 15% of a graph's node. So each node
// has a counter of its own, and no process is faster by the luck of one address.
constexpr int COUNTER_STRIDE = 521;
__device__ unsigned long long counters[GRAPH_NODES * COUNTER_STRIDE];

extern "C" __global__ void tick() { atomicAdd(counters, 1); }
extern "C" __global__ void node(int index) { atomicAdd(counters + index * COUNTER_STRIDE, 1); }

extern "C" __global__ void spin(long cycles) {
    for (long start = clock64(); clock64() - start < cycles;) {}
}

template <int WORDS>
__global__ void deep(int step) {
    volatile int frame[WORDS];
    for (int i = 0; i < WORDS; i++) frame[i * step % WORDS] = i;
    if (frame[step] < 0) counters[0] = 0;
}

template <int WORDS, int LIVE>
__global__ void shaped(float *data) {
    __shared__ volatile float tile[WORDS];
    float live[LIVE];
    if (!data) return;
#pragma unroll
    for (int i = 0; i < LIVE; i++) live[i] = data[i * blockDim.x + threadIdx.x];
    tile[threadIdx.x % WORDS] = live[0];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < LIVE; i++) data[i * blockDim.x + threadIdx.x] = live[LIVE - 1 - i] * tile[i % WORDS];
}

static std::string fields;

template <typename T>
static void say(const std::string &key, T value) {
    fields += ", \"" + key + "\": " + std::to_string(value);
}

static double now_s() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

static long rss_bytes() {
    long size_pages, resident_pages;
    std::ifstream("/proc/self/statm") >> size_pages >> resident_pages;
    return resident_pages * getpagesize();
}

static long free_bytes() {
    size_t free, total;
    CHECK(cudaMemGetInfo(&free, &total));
    return free;
}

static unsigned long long counted() {
    std::vector<unsigned long long> counts(GRAPH_NODES * COUNTER_STRIDE);
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaMemcpyFromSymbol(counts.data(), counters, sizeof counters));
    return std::accumulate(counts.begin(), counts.end(), 0ull);
}

static cudaStream_t new_stream() {
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

static void ticks(long count, cudaStream_t stream = nullptr) {
    while (count-- > 0) tick<<<1, 1, 0, stream>>>();
    CHECK(cudaStreamSynchronize(stream));
}

template <typename Launch>
static cudaGraphExec_t graph_of(cudaStream_t stream, Launch launch) {
    cudaGraph_t graph;
    cudaGraphExec_t instance;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int i = 0; i < GRAPH_NODES; i++) launch(i);
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&instance, graph, 0));
    CHECK(cudaGraphDestroy(graph));
    return instance;
}

// These two give microseconds for each kernel. turns.py calls them too, to have them under torch.profiler.
extern "C" double launch_turn(long count) {
    double start_s = now_s();
    ticks(count);
    return (now_s() - start_s) * 1e6 / count;
}

extern "C" double graph_turn(long launches) {
    static cudaStream_t stream = new_stream();
    static cudaGraphExec_t graph = graph_of(stream, [](int index) { node<<<1, 1, 0, stream>>>(index); });
    double start_s = now_s();
    for (long i = 0; i < launches; i++) CHECK(cudaGraphLaunch(graph, stream));
    CHECK(cudaStreamSynchronize(stream));
    return (now_s() - start_s) * 1e6 / launches / GRAPH_NODES;
}

template <double (*turn)(long)>
static void storm(long count, long) {
    turn(1);
    say("early_us", turn(count / 20 - 1));
    say("early_rss_bytes", rss_bytes());
    say("us", turn(count - count / 20));
    say("kernels", counted());
}

// One turn for each line of input, on the core that the line names. Other threads keep all cores.
template <double (*turn)(long)>
static void turns(long count, long) {
    turn(count);
    for (int core; scanf("%d", &core) == 1; fflush(stdout)) {
        cpu_set_t cores;
        CPU_ZERO(&cores);
        CPU_SET(core, &cores);
        sched_setaffinity(0, sizeof cores, &cores);
        double each_us = turn(count);
        printf("{\"us\": %f, \"rss_bytes\": %ld}\n", each_us, rss_bytes());
    }
}

// The GPU is never idle: two batches are always queued. From 100,000 kernels a second on, a batch is a graph.
static void steady(long per_second, long seconds) {
    int kilohertz;
    CHECK(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, 0));
    long cycles = std::max(0.0, kilohertz * 1e3 * (1.0 / per_second - 1.2e-6)), kernels = 0;
    cudaStream_t stream = new_stream();
    auto launch = [=](int) { spin<<<1, 1, 0, stream>>>(cycles); };
    cudaGraphExec_t graph = per_second >= 100000 ? graph_of(stream, launch) : nullptr;
    cudaEvent_t done[3];
    for (auto &event : done) CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    double start_s = now_s();
    for (long batch = 0; now_s() < start_s + seconds; batch++) {
        CHECK(cudaEventSynchronize(done[batch % 3]));
        if (graph) CHECK(cudaGraphLaunch(graph, stream));
        for (int i = 0; !graph && i < 4; i++) launch(i);
        CHECK(cudaEventRecord(done[batch % 3], stream));
        kernels += graph ? GRAPH_NODES : 4;
    }
    CHECK(cudaDeviceSynchronize());
    say("kernels", kernels);
    say("per_second", kernels / (now_s() - start_s));
}

// Launches, graphs and allocations for as long as it is told, while something is done to the probe or the agent.
static void mixed(long seconds, long) {
    cudaStream_t stream = new_stream();
    cudaGraphExec_t graph = nullptr;
    unsigned long long launched = 0;
    double longest_s = 0, start_s = now_s(), last_s = start_s;
    for (long frame = 0; last_s < start_s + seconds; frame++, launched += 50 + GRAPH_NODES) {
        if (frame % 8 == 0) {
            if (graph) CHECK(cudaGraphExecDestroy(graph));
            graph = graph_of(stream, [=](int index) { node<<<1, 1, 0, stream>>>(index); });
        }
        void *block;
        nvtxRangePushA("frame");
        CHECK(cudaMalloc(&block, 4 * MIB));
        CHECK(cudaGraphLaunch(graph, stream));
        ticks(50, stream);
        CHECK(cudaFree(block));
        nvtxRangePop();
        if (launched > 0) longest_s = std::max(longest_s, now_s() - last_s);
        last_s = now_s();
    }
    CHECK(counted() != launched);
    say("kernels", launched);
    say("longest_frame_ms", longest_s * 1e3);
}

// Ends with nothing released: 64 MiB on the device, 8 MiB pinned, 32 MiB from a pool and 16 MiB mapped by hand.
static void memory(long, long) {
    auto pause = [] { usleep(300000); };
    void *kept, *brief, *pinned, *pooled, *impossible;
    CHECK(cudaMalloc(&kept, 64 * MIB));
    pause();
    CHECK(cudaMalloc(&brief, 256 * MIB));
    CHECK(cudaMallocHost(&pinned, 8 * MIB));
    CHECK(cudaMallocAsync(&pooled, 32 * MIB, nullptr));
    CUmemAllocationProp place = {};
    place.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    place.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    CUmemGenericAllocationHandle handle;
    CUdeviceptr mapped;
    CHECK(cuMemCreate(&handle, 16 * MIB, &place, 0));
    CHECK(cuMemAddressReserve(&mapped, 16 * MIB, 0, 0, 0));
    CHECK(cuMemMap(mapped, 16 * MIB, 0, handle, 0));
    ticks(10);
    pause();
    CHECK(cudaMalloc(&impossible, 1024 * 1024 * MIB) != cudaErrorMemoryAllocation);
    cudaGetLastError();
    pause();
    CHECK(cudaFree(brief));
    pause();
}

// Sets the stack limit to `limit_bytes`, and runs a kernel with a frame of 64 B or, if `is_deep`, of 4,096 B.
static void stack(long limit_bytes, long is_deep) {
    ticks(1);
    long before_bytes = free_bytes();
    CHECK(cudaDeviceSetLimit(cudaLimitStackSize, limit_bytes));
    is_deep ? deep<1024><<<1, 1>>>(3) : deep<16><<<1, 1>>>(3);
    ticks(1);
    size_t final_bytes;
    CHECK(cudaDeviceGetLimit(&final_bytes, cudaLimitStackSize));
    say("freed_bytes", free_bytes() - before_bytes);
    say("limit_bytes", final_bytes);
}

// Launches six kernels, in shapes that `variant` chooses. Says, by grid size, how many blocks of each the driver would
// fit on one multiprocessor.
static void occupancy(long variant, long) {
    int grid = 0, threads[] = {1, 96, 200, 256}, dynamic_bytes[] = {0, 5000, 30000};
    for (auto kernel : {shaped<1, 1>, shaped<2, 30>, shaped<3000, 40>, shaped<4000, 1>, shaped<300, 90>, shaped<300, 150>}) {
        int blocks, block = threads[(variant + grid) % 4], shared_bytes = dynamic_bytes[(variant + grid) % 3];
        CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, block, shared_bytes));
        kernel<<<++grid, block, shared_bytes>>>(nullptr);
        say("grid " + std::to_string(grid), blocks);
    }
    CHECK(cudaDeviceSynchronize());
}

static void forks(long children, long) {
    std::thread busy([] { ticks(50000, new_stream()); });
    ticks(1);
    for (int status; children-- > 0;) {
        if (fork() == 0) {
            nvtxMarkA("child");
            exit(0);
        }
        CHECK(wait(&status) < 0 || status);
    }
    busy.join();
    say("kernels", counted());
}

static void threads(long count, long each) {
    std::vector<std::thread> all;
    while (count-- > 0) {
        all.emplace_back([=] {
            for (int i = 0; i < 4; i++) {
                nvtxRangePushA("stream");
                ticks(each / 4, new_stream());
                nvtxRangePop();
            }
        });
    }
    for (auto &thread : all) thread.join();
    say("kernels", counted());
}

static void resets(long count, long) {
    for (long i = 0; i < count; i++) {
        void *block;
        CHECK(cudaMalloc(&block, 64 * MIB));
        ticks(1000);
        CHECK(cudaDeviceReset());
    }
    say("kernels", 1000 * count);
}

static void names(long count, long) {
    for (long i = 0; i < count; i++) {
        nvtxRangePushA(("frame " + std::to_string(i)).c_str());
        tick<<<1, 1>>>();
        nvtxRangePop();
        if (i == count / 5) say("early_rss_bytes", rss_bytes());
    }
    say("kernels", counted());
}

// Stays busy, and says when it kills itself.
static void killed(long per_second, long) {
    ticks(1);
    std::thread([=] { steady(per_second, 60); }).detach();
    usleep(2000000);
    printf("{\"pid\": %d, \"killed_at_s\": %f}\n", getpid(), now_s());
    fflush(stdout);
    raise(SIGKILL);
}

// Frames of about 4 ms, for 8 s. Each leaks `leaked_kib`, and frees another block.
static void leak(long leaked_kib, long) {
    ticks(1);
    long frames = 0;
    double start_s = now_s();
    for (void *block; now_s() < start_s + 8; frames++) {
        if (leaked_kib) CHECK(cudaMalloc(&block, leaked_kib << 10));
        CHECK(cudaMalloc(&block, 8 * MIB));
        spin<<<1, 1>>>(6000000);
        ticks(1);
        CHECK(cudaFree(block));
    }
    say("mib_per_hour", frames * leaked_kib / 1024.0 * 3600 / (now_s() - start_s));
}

// Each kernel keeps `count` multiprocessors busy for about 4 ms, and then the GPU rests for as long.
static void blocks(long count, long seconds) {
    for (double start_s = now_s(); now_s() < start_s + seconds; usleep(4000)) {
        spin<<<count, 32>>>(8000000);
        CHECK(cudaDeviceSynchronize());
    }
}

int main(int count, char **arguments) {
    std::map<std::string, void (*)(long, long)> workloads = {
        {"launches", storm<launch_turn>}, {"launch-turns", turns<launch_turn>},
        {"graph", storm<graph_turn>},     {"graph-turns", turns<graph_turn>},
        {"steady", steady},               {"mixed", mixed},
        {"memory", memory},               {"stack", stack},
        {"occupancy", occupancy},         {"forks", forks},
        {"threads", threads},             {"resets", resets},
        {"names", names},                 {"killed", killed},
        {"leak", leak},                   {"blocks", blocks},
    };
    workloads.at(arguments[1])(count > 2 ? atol(arguments[2]) : 0, count > 3 ? atol(arguments[3]) : 0);
    say("rss_bytes", rss_bytes());
    printf("{\"pid\": %d%s}\n", getpid(), fields.c_str());
}
