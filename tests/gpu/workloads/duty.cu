// Keeps the GPU busy for a known share of the time, and prints for how long that was in all.
//
// Usage: duty PERIOD_MS BUSY_MS SECONDS
// Its kernel does a fixed amount of work, which is timed once on the otherwise idle GPU. So the share holds also while
// other programs take turns with it. It starts when a line arrives on its standard input.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

__global__ void fixed_work(float *out, int rounds) {
    float value = threadIdx.x;
    for (int round = 0; round < rounds; round++) value = value * 1.0001f + 0.5f;
    out[threadIdx.x] = value;
}

static double now_s() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

static double run_s(float *out, int rounds) {
    double start_s = now_s();
    fixed_work<<<128, 128>>>(out, rounds);
    cudaDeviceSynchronize();
    return now_s() - start_s;
}

int main(int, char **arguments) {
    double period_s = atof(arguments[1]) / 1e3, busy_s = atof(arguments[2]) / 1e3, seconds = atof(arguments[3]);
    float *out;
    cudaMalloc(&out, 128 * sizeof(float));
    const int probe_rounds = 10000000;
    double probe_s = 1e9;
    for (int attempt = 0; attempt < 8; attempt++) probe_s = std::min(probe_s, run_s(out, probe_rounds));
    int rounds = probe_rounds * busy_s / probe_s, runs = 0;
    puts("ready");
    fflush(stdout);
    getchar();

    double start_s = now_s();
    for (; now_s() < start_s + seconds; runs++) {
        run_s(out, rounds);
        double next_s = start_s + std::min((runs + 1) * period_s, seconds);
        std::this_thread::sleep_for(std::chrono::duration<double>(next_s - now_s()));
    }
    printf("{\"busy_s\": %.3f}\n", runs * busy_s);
    fflush(stdout);
    // NVML forgets the last second of a process that has ended.
    while (getchar() != EOF) {}
}
