// Emits the NVTX ranges that TensorRT, DeepStream and Isaac ROS document, around kernels of known lengths. It links none
// of those libraries. Usage: layers SCENE COUNT. main() lists the scenes.
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

using std::string, std::to_string;

__device__ void spin(int us) {
  unsigned long long start_ns, now_ns;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(start_ns));
  do asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now_ns));
  while (now_ns - start_ns < us * 1000ull);
}

// Layers share these kernels, so no name gives a layer away.
__global__ void compute(int us) { spin(us); }
__global__ void activate(int us) { spin(us); }
namespace genericReformat {
__global__ void copyPackedKernel(int us) { spin(us); }
}

static cudaStream_t stream;
static char *buffer, *host;
static nvtxDomainHandle_t tensorrt, myelin, nvinfer;

static nvtxEventAttributes_t named(const string& name) {
  nvtxEventAttributes_t attributes = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII, attributes.message.ascii = name.c_str();
  return attributes;
}

struct Range {
  nvtxDomainHandle_t domain;
  Range(nvtxDomainHandle_t domain, const string& name) : domain(domain) {
    auto attributes = named(name);
    nvtxDomainRangePushEx(domain, &attributes);
  }
  Range(nvtxDomainHandle_t domain, nvtxStringHandle_t name) : domain(domain) {
    nvtxEventAttributes_t attributes = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    attributes.messageType = NVTX_MESSAGE_TYPE_REGISTERED, attributes.message.registered = name;
    nvtxDomainRangePushEx(domain, &attributes);
  }
  ~Range() { nvtxDomainRangePop(domain); }
};

static nvtxRangeId_t start(nvtxDomainHandle_t domain, const string& name) {
  auto attributes = named(name);
  return nvtxDomainRangeStartEx(domain, &attributes);
}

static void run(void (*kernel)(int), int us) { kernel<<<1, 32, 0, stream>>>(us); }

// One inference: 1,500 µs in kernels, or more if `extra_us` slows the second convolution down.
static void enqueue(int extra_us = 0) {
  Range inference(tensorrt, "ExecutionContext::enqueue");
  {
    Range layer(tensorrt, "Reformatting CopyNode for Input Tensor 0 to Conv_0 + Relu_1");
    run(genericReformat::copyPackedKernel, 100);
  }
  {
    Range layer(tensorrt, nvtxDomainRegisterStringA(tensorrt, "Conv_0 + Relu_1"));
    run(compute, 200), run(activate, 100);
  }
  {
    Range layer(tensorrt, "Conv_2 + Relu_3");
    Range library(nullptr, "cudnnConvolutionForward");
    run(compute, 400 + extra_us);
    cudaMemcpyAsync(buffer + 4096, buffer, 4096, cudaMemcpyDeviceToDevice, stream);
  }
  Range layer(tensorrt, "{ForeignNode[/MatMul.../Softmax]}");
  auto execute = start(myelin, "myelinGraphExecute");
  nvtxDomainRangeEnd(myelin, start(myelin, "myelinTensorGetMemory"));
  for (auto [name, us] : {std::pair{"/MatMul_myl0_1", 500}, {"__myl_MaxSubExp_myl0_2", 200}}) {
    Range step(myelin, name);
    run(compute, us);
  }
  nvtxDomainRangeEnd(myelin, execute);
}

static cudaGraph_t capture(const std::function<void()>& work) {
  cudaGraph_t graph;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  work();
  cudaStreamEndCapture(stream, &graph);
  return graph;
}

// Programs destroy a graph once it is instantiated.
static cudaGraphExec_t instantiate(cudaGraph_t graph) {
  cudaGraphExec_t instance;
  cudaGraphInstantiate(&instance, graph, 0);
  cudaGraphDestroy(graph);
  return instance;
}

// A camera at 50 Hz.
static void camera(int frames, const std::function<void(int)>& infer) {
  auto beat = std::chrono::steady_clock::now();
  for (int frame = 0; frame < frames; frame++) {
    cudaMemcpyAsync(buffer, host, 1 << 19, cudaMemcpyHostToDevice, stream);
    infer(frame);
    cudaMemcpyAsync(host, buffer, 4000, cudaMemcpyDeviceToHost, stream);
    cudaStreamSynchronize(stream);
    std::this_thread::sleep_until(beat += std::chrono::milliseconds(20));
  }
}

// nvinfer's batch begins on one thread and ends on another. An OSD and an Isaac ROS node follow it.
static void deepstream(int frames, const std::function<void()>& infer) {
  nvtxNameOsThreadA(gettid(), "primary-inference");
  camera(frames, [&](int frame) {
    string batch = " batch_num=" + to_string(frame + 1);
    auto whole = start(nvinfer, "buffer_process" + batch);
    cudaMemsetAsync(buffer, 0, 4096, stream);
    if (Range range(nvinfer, "convert_buf" + batch); true) run(activate, 150);
    if (Range range(nvinfer, "queueInput" + batch); true) infer();
    std::thread([&] {
      pthread_setname_np(pthread_self(), "queue0:src");
      if (Range range(nvinfer, "dequeueOutputAndAttachMeta" + batch); true) cudaStreamSynchronize(stream);
      nvtxDomainRangeEnd(nvinfer, whole);
    }).join();
    if (Range range(nullptr, "onscreendisplay_(Frame=" + to_string(frame) + ")"); true) run(activate, 50);
    string stamp = to_string(1767225600000000000 + frame * 20000000ll);
    Range range(nullptr, "[rectify] NitrosSubscriber::subscriberCallback(/camera0/image, t=" + stamp + ")");
    run(compute, 250);
  });
}

static cudaGraph_t layer_graph(const string& name, int us) {
  return capture([&] {
    Range layer(nullptr, name);
    run(compute, us);
  });
}

static cudaGraph_t parent_of(cudaGraph_t first, cudaGraph_t second, cudaGraphNode_t* last) {
  cudaGraph_t parent;
  cudaGraphNode_t node;
  cudaGraphCreate(&parent, 0);
  cudaGraphAddChildGraphNode(&node, parent, nullptr, 0, first);
  cudaGraphAddChildGraphNode(last, parent, &node, 1, second);
  return parent;
}

// Each layer's name says how often it runs, as a multiple of `count`, and for how many microseconds.
static void derived_graphs(int count) {
  auto launch = [&](cudaGraphExec_t instance) {
    for (int left = count; left > 0; left--) cudaGraphLaunch(instance, stream);
  };
  cudaGraph_t original = layer_graph("cloned 1x100", 100), clone;
  cudaGraphClone(&clone, original), cudaGraphDestroy(original);
  launch(instantiate(clone));

  // The launches before an update are still queued when it comes.
  cudaGraphExecUpdateResultInfo result;
  cudaGraphExec_t instance = instantiate(layer_graph("before the update 1x200", 200));
  launch(instance);
  cudaGraph_t update = layer_graph("after the update 1x300", 300);
  cudaGraphExecUpdate(instance, update, &result), cudaGraphDestroy(update);
  launch(instance), cudaGraphExecDestroy(instance);

  cudaGraphNode_t last;
  cudaGraph_t first = layer_graph("first child 2x100", 100);
  instance = instantiate(parent_of(first, layer_graph("second child 1x200", 200), &last));
  launch(instance);
  cudaGraphExecUpdate(instance, parent_of(first, layer_graph("updated child 1x300", 300), &last), &result);
  launch(instance);

  cudaGraphInstantiate(&instance, parent_of(layer_graph("kept child 1x100", 100), layer_graph("never", 1), &last), 0);
  cudaGraphExecChildGraphNodeSetParams(instance, last, layer_graph("replaced child 1x400", 400));
  launch(instance);
}

static long rss_bytes() {
  long pages = 0;
  FILE* statm = fopen("/proc/self/statm", "r");
  if (fscanf(statm, "%*d %ld", &pages) != 1) exit(3);
  fclose(statm);
  return pages * getpagesize();
}

// No name comes twice, and none has a digit. Every hundredth round builds and destroys a graph of 100 such layers.
static void endless(int rounds) {
  long names = 0, early_bytes = 0;
  auto layer = [&] {
    string name = to_string(names++);
    for (char& letter : name) letter += 'a' - '0';
    Range range(nullptr, name);
    run(compute, 0);
  };
  for (int round = 0; round < rounds; round += 200) {
    for (int index = 0; index < 100; index++) layer();
    cudaGraphExec_t instance = instantiate(capture([&] { for (int index = 0; index < 100; index++) layer(); }));
    cudaGraphLaunch(instance, stream), cudaStreamSynchronize(stream), cudaGraphExecDestroy(instance);
    if (round <= rounds / 4) early_bytes = rss_bytes();
  }
  printf("{\"names\": %ld, \"early_rss_bytes\": %ld, \"rss_bytes\": %ld}\n", names, early_bytes, rss_bytes());
}

// A turn of bench.py: an engine of 100 layers with one empty kernel each, which is the most that labels can cost.
static void take_turns(int inferences, bool is_graph) {
  std::vector<string> names;
  for (int index = 0; index < 100; index++) names.push_back("/model." + to_string(index) + "/conv/Conv + PWN(Sigmoid, Mul)");
  auto engine = [&] {
    Range inference(tensorrt, "ExecutionContext::enqueue");
    for (auto& name : names) {
      Range layer(tensorrt, name);
      run(compute, 0);
    }
  };
  cudaGraphExec_t instance = instantiate(capture(engine));
  for (int core; scanf("%d", &core) == 1; fflush(stdout)) {
    cpu_set_t cores = {};
    CPU_SET(core, &cores);
    sched_setaffinity(0, sizeof cores, &cores);
    auto began = std::chrono::steady_clock::now();
    for (int left = inferences; left > 0; left--) {
      is_graph ? (void)cudaGraphLaunch(instance, stream) : engine();
      cudaStreamSynchronize(stream);
    }
    std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - began;
    printf("{\"us\": %f, \"rss_bytes\": %ld}\n", taken.count() / inferences / names.size(), rss_bytes());
  }
}

int main(int, char** argv) {
  int count = atoi(argv[2]);
  cudaStreamCreate(&stream), cudaMalloc(&buffer, 1 << 20), cudaMallocHost(&host, 1 << 20);
  tensorrt = nvtxDomainCreateA("TensorRT"), myelin = nvtxDomainCreateA("myelin-exec");
  nvinfer = nvtxDomainCreateA("GstNvInfer: UID=1");
  auto engine = [] { return instantiate(capture([] { enqueue(); })); };
  auto replay = [](cudaGraphExec_t instance) { cudaGraphLaunch(instance, stream); };

  std::map<string, std::function<void()>> scenes = {
      {"tensorrt", [&] { camera(count, [](int) { enqueue(); }); }},
      {"tensorrt-hitch", [&] { camera(count, [&](int frame) { enqueue(frame == count / 2 ? 30000 : 0); }); }},
      {"tensorrt-slower", [&] { camera(count, [](int) { enqueue(300); }); }},
      {"tensorrt-graph", [&] { camera(count, [&, instance = engine()](int) { replay(instance); }); }},
      // It captures, says so, and runs once it is told to.
      {"tensorrt-late", [&] {
         cudaGraphExec_t instance = engine();
         puts("captured"), fflush(stdout), getchar();
         camera(count, [&](int) { replay(instance); });
       }},
      {"deepstream", [&] { deepstream(count, [] { enqueue(); }); }},
      {"deepstream-graph", [&] { deepstream(count, [&, instance = engine()] { replay(instance); }); }},
      {"derived-graphs", [&] { derived_graphs(count); }},
      {"endless", [&] { endless(count); }},
      {"layer-turns", [&] { take_turns(count, false); }},
      {"graphed-turns", [&] { take_turns(count, true); }},
  };
  scenes.at(argv[1])();
  if (strcmp(argv[1], "endless") && !strstr(argv[1], "turns")) puts("{}");
  return cudaDeviceSynchronize() != cudaSuccess || cudaGetLastError() != cudaSuccess;
}
