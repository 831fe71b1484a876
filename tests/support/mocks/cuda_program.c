// Stands in for a CUDA program, its driver and NVTX. It loads the injected library as they do, and then obeys its
// standard input, answering each line with "done", or "nope" for what it was refused. obey() has the orders.
#include <dlfcn.h>
#include <glob.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <wchar.h>

void mock_run(const char *name, uint64_t duration_ns);
void mock_graph(void), mock_begin_capture(void), mock_end_capture(void), mock_replay(void);
void mock_memory(uint64_t address, uint64_t bytes);
void mock_reset(void);
void mock_call(const char *name, uint64_t number);
void mock_load_module(const void *bytes, size_t length);
int mock_shows_modules(void);
void mock_fault(const char *fault, uint32_t number);
extern _Atomic uint32_t mock_flushes, mock_local_bytes;

// From profiler.c, which only some tests link.
__attribute__((weak)) int profiler_start(void);
__attribute__((weak)) long profiler_stop(void), profiler_allocations(void);

// NVTX's handlers, by module and callback id. All take and give integers or pointers.
typedef uintptr_t (*Handler)(uintptr_t, uintptr_t);
static Handler handlers[6][16], *places[6][17];
#define NVTX(module, id, first, second) handlers[module][id]((uintptr_t)(first), (uintptr_t)(second))

static int module_table(int module, Handler ***table, unsigned *length) {
    for (int id = 1; id < 16; id++) places[module][id] = &handlers[module][id];
    return *table = places[module], *length = 16, 1;
}

static const void *export_table(uint32_t id) {
    static const struct { size_t bytes; void *module_table; } callbacks = {sizeof callbacks, module_table};
    return id == 1 ? &callbacks : NULL;
}

static int inject(const char *variable, const char *entry, void *argument) {
    void *library = dlopen(getenv(variable), RTLD_NOW);
    return library && ((int (*)(void *))dlsym(library, entry))(argument) == 1;
}

// As Python's nvtx asks, once for each domain.
static int is_domain_enabled(void) {
    uintptr_t slots[16] = {0}, segment[] = {0, 16, (uintptr_t)slots};
    uintptr_t extension[5] = {3 | sizeof extension << 16 | 2ul << 32, 1, (uintptr_t)segment};
    return inject("NVTX_INJECTION64_PATH", "InitializeInjectionNvtxExtension", extension) && ((uint8_t(*)(void *))slots[7])(NULL);
}

static void load_module(const char *path) {
    static char bytes[1 << 16];
    mock_load_module(bytes, fread(bytes, 1, sizeof bytes, fopen(path, "rb")));
}

// Each other way to name a range, as TensorRT and others use them, and handles that were never given out.
static void all_sorts_of_ranges(void) {
    uintptr_t domain = NVTX(5, 12, "TensorRT", 0);
    uint64_t registered[6] = {48 << 16, [4] = 3, NVTX(5, 10, domain, "conv1")}, wrong[6] = {48 << 16, [4] = 3, 12345};
    NVTX(5, 4, domain, registered), NVTX(1, 10, L"wïde", 0), NVTX(5, 5, domain, 0), NVTX(1, 11, 0, 0);
    NVTX(1, 7, NVTX(1, 5, "span", 0), 0), NVTX(1, 2, "mark\x1b[2J", 0);
    NVTX(5, 1, 777, wrong), NVTX(1, 2, NULL, 0), NVTX(1, 11, 0, 0), NVTX(1, 7, 999, 0);
}

static void *work_in_a_range(void *count) {
    NVTX(1, 9, "worker", 0);
    for (uintptr_t left = (uintptr_t)count; left > 0; left--) mock_run("threaded", 100);
    return NVTX(1, 11, 0, 0), NULL;
}

static uintptr_t started;

static void *end_started_range(void *unused) {
    prctl(PR_SET_NAME, "output");
    return NVTX(1, 2, "ending", 0), NVTX(1, 7, started, 0), NULL;
}

// Captures and launches a graph of 100 layers. No name comes twice, and none has a digit.
static void graph_with_new_names(void) {
    static unsigned long names;
    mock_begin_capture();
    for (int layer = 0; layer < 100; layer++) {
        char name[32];
        for (int at = sprintf(name, "%lu", names++); at-- > 0;) name[at] += 'a' - '0';
        NVTX(1, 9, name, 0), mock_run("layer", 100), NVTX(1, 11, 0, 0);
    }
    mock_end_capture(), mock_replay();
}

// Seconds so far: on the clock; in which this thread neither ran nor waited for a core; and in which the others did.
typedef struct { double wall, asleep, others_awake; } Times;

static Times times(void) {
    struct timespec now;
    glob_t threads;
    clock_gettime(CLOCK_MONOTONIC, &now);
    Times found = {now.tv_sec + now.tv_nsec / 1e9};
    if (glob("/proc/self/task/*/schedstat", 0, NULL, &threads)) return found;
    for (size_t index = 0; index < threads.gl_pathc; index++) {
        double ran_ns = 0, waited_ns = 0;
        FILE *file = fopen(threads.gl_pathv[index], "r");
        if (file) fscanf(file, "%lf %lf", &ran_ns, &waited_ns), fclose(file);
        if (atoi(threads.gl_pathv[index] + strlen("/proc/self/task/")) != getpid()) {
            found.others_awake += (ran_ns + waited_ns) / 1e9;
        } else if (ran_ns > 0) {
            found.asleep = found.wall - (ran_ns + waited_ns) / 1e9;
        }
    }
    return globfree(&threads), found;
}

static Times noted;

// Writes to the file MOCK_TIMES how far each time has gone during the last `noise`, or during the exit.
static void write_times(void) {
    Times now = times();
    FILE *file = fopen(getenv("MOCK_TIMES"), "w");
    fprintf(file, "%f %f %f", now.wall - noted.wall, now.asleep - noted.asleep, now.others_awake - noted.others_awake);
    fclose(file);
}

static int obey(const char *line) {
    char name[256];
    unsigned long count, number;
    if (sscanf(line, "kernel %255s %lu %lu", name, &count, &number) == 3) {
        for (const char *kept = strdup(name); count > 0; count--) mock_run(kept, number);
    } else if (sscanf(line, "noise %lu", &count) == 1) {  // Random durations, which do not compress.
        if (getenv("MOCK_TIMES")) noted = times();
        while (count-- > 0) mock_run("noise", 1 + rand());
        if (getenv("MOCK_TIMES")) write_times();
    } else if (sscanf(line, "paced %lu", &count) == 1) {
        while (count-- > 0) mock_run("paced", 1000), usleep(200);
    } else if (sscanf(line, "graph %lu", &count) == 1) {
        while (count-- > 0) mock_graph();
    } else if (sscanf(line, "memory %lu %lu", &number, &count) == 2) {
        mock_memory(number, count);
    } else if (sscanf(line, "push %255[^\n]", name) == 1) {
        NVTX(1, 9, name, 0);
    } else if (sscanf(line, "start %255[^\n]", name) == 1) {
        started = NVTX(1, 5, name, 0);
    } else if (strcmp(line, "end\n") == 0) {  // On a thread with a name of its own.
        pthread_t thread;
        pthread_create(&thread, NULL, end_started_range, NULL), pthread_join(thread, NULL);
    } else if (sscanf(line, "rename %255s", name) == 1) {
        NVTX(1, 14, getpid(), name);
    } else if (strcmp(line, "capture\n") == 0) {
        mock_begin_capture();
    } else if (strcmp(line, "instantiate\n") == 0) {
        mock_end_capture();
    } else if (sscanf(line, "replay %lu", &count) == 1) {
        while (count-- > 0) mock_replay();
    } else if (sscanf(line, "endless %lu", &count) == 1) {
        while (count-- > 0) graph_with_new_names();
    } else if (sscanf(line, "names %lu", &count) == 1) {
        while (count-- > 0) sprintf(name, "frame %lu", count), NVTX(1, 9, name, 0), NVTX(1, 11, 0, 0);
    } else if (sscanf(line, "threads %lu", &count) == 1) {
        pthread_t threads[16];
        for (int i = 0; i < 16; i++) pthread_create(&threads[i], NULL, work_in_a_range, (void *)count);
        for (int i = 0; i < 16; i++) pthread_join(threads[i], NULL);
    } else if (sscanf(line, "exit %lu", &number) == 1) {
        noted = times();
        exit(number);
    } else if (strcmp(line, "pop\n") == 0) {
        NVTX(1, 11, 0, 0);
    } else if (strcmp(line, "ranges\n") == 0) {
        all_sorts_of_ranges();
    } else if (strcmp(line, "copy\n") == 0) {
        mock_run(NULL, 700);
    } else if (strcmp(line, "reset\n") == 0) {
        mock_reset();
    } else if (strcmp(line, "runtime\n") == 0) {  // CUDA's runtime starts, and will end its context at the exit.
        atexit(mock_reset);
    } else if (sscanf(line, "call %255s %lu", name, &number) == 2) {
        mock_call(name, number);
    } else if (strcmp(line, "shows modules\n") == 0) {
        return mock_shows_modules();
    } else if (sscanf(line, "module %255s", name) == 1) {
        load_module(name);
    } else if (sscanf(line, "fault %255s %lu", name, &number) == 2) {
        mock_fault(name, number);
    } else if (sscanf(line, "local %lu", &number) == 1) {
        mock_local_bytes = number;
    } else if (sscanf(line, "flushes %lu", &count) == 1) {
        return mock_flushes == count;
    } else if (strcmp(line, "domain\n") == 0) {
        return is_domain_enabled();
    } else if (strcmp(line, "profile\n") == 0) {
        return profiler_start();
    } else if (sscanf(line, "profiled %lu", &count) == 1) {
        return profiler_stop() == count;
    } else if (sscanf(line, "allocations %lu", &count) == 1) {
        return profiler_allocations() == count;
    } else if (strcmp(line, "daemon\n") == 0) {  // A child that outlives it, until the input ends.
        if (fork() == 0) usleep(500000), exit(read(0, name, 1));
    } else if (strcmp(line, "fork\n") == 0) {
        if (fork() == 0) NVTX(1, 2, "child", 0), exit(0);
        wait(NULL);
    } else {
        return 0;
    }
    return 1;
}

int main(void) {
    if (getenv("MOCK_TIMES")) atexit(write_times);
    if (!inject("NVTX_INJECTION64_PATH", "InitializeInjectionNvtx2", export_table)) return 98;
    if (getenv("MOCK_LOADED_LIBRARY") && !dlopen(getenv("MOCK_LOADED_LIBRARY"), RTLD_NOW)) return 95;
    if (getenv("MOCK_EARLY_RANGE")) NVTX(1, 9, getenv("MOCK_EARLY_RANGE"), 0);
    if (getenv("MOCK_EARLY_PROFILER") && !profiler_start()) return 96;
    if (!inject("CUDA_INJECTION64_PATH", "InitializeInjection", NULL)) return 99;
    for (char line[512]; fgets(line, sizeof line, stdin); fflush(stdout)) puts(obey(line) ? "done" : "nope");
    return 0;
}
