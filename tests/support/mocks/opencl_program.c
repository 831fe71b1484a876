// Stands in for an OpenCL program, its loader and its driver, whose clock is far from the board's. It aborts where an
// event is used after its last release, or the program can tell that it is profiled. Usage: opencl_program [on_cuda]
#include <assert.h>
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

// Places in the dispatch table.
enum { PLATFORM_INFO = 1, DEVICE_INFO = 3, CREATE_QUEUE = 9, QUEUE_INFO = 12, KERNEL_INFO = 39, EVENT_INFO = 42 };
enum { RETAIN = 43, RELEASE = 44, PROFILING_INFO = 45, WRITE = 49, LAUNCH = 59, ENTRIES = 149 };
enum { PROFILING = 2, QUEUE_PROPERTIES = 0x1093, QUEUED = 0x1280, START = 0x1282, NOT_AVAILABLE = -7, EACH = 500 };

typedef struct { _Atomic int references; int status; uint64_t queued_ns; } Event;

void mock_run(const char *name, uint64_t duration_ns);

static Event events[5 * EACH], *next_event = events;
static uint64_t queue_flags;
static int is_on_cuda;
static void **layer;

#define INFO(object) object, unsigned name, size_t room, void *place, size_t *bytes
#define NUMBER(type, value) (place ? *(type *)place = (value) : 0, 0)

static int platform_info(INFO(void *platform)) { return strcpy(place, "Portable Computing Language"), 0; }
static int kernel_info(INFO(char *kernel)) { return strcpy(place, kernel), 0; }
static int queue_info(INFO(void *queue)) { return NUMBER(uint64_t, queue_flags); }
static void *create_queue(void *context, void *device, uint64_t flags, int *error) { return queue_flags = flags, &queue_flags; }
static int retain(Event *event) { return assert(event->references++ > 0), 0; }
static int release(Event *event) { return assert(event->references-- > 0), 0; }

static int device_info(INFO(void *device)) {
    if (name == 0x102b) return strcpy(place, "Mock"), 0;
    return name == 0x1001 ? NUMBER(uint32_t, is_on_cuda ? 0x10de : 0x1234) : NUMBER(uint64_t, 4);
}

static int event_info(INFO(Event *event)) {
    assert(event->references > 0);
    return name == 0x11d0 ? NUMBER(void *, &queue_flags) : NUMBER(int, event->status);
}

static int profiling_info(INFO(Event *event)) {
    assert(event->references > 0 && queue_flags & PROFILING);
    return NUMBER(uint64_t, event->queued_ns + (name == QUEUED ? 0 : name == START ? 100 : 300));
}

static int enqueue(Event **place, int status) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (place) *(*place = next_event++) = (Event){1, status, now.tv_sec * 1000000000ull + now.tv_nsec};
    return 0;
}

static int launch(void *queue, char *kernel, unsigned dimensions, size_t *offset, size_t *global, size_t *local,
                  unsigned waits, void *list, Event **place) {
    if (is_on_cuda) mock_run(kernel, 200);
    return enqueue(place, strcmp(kernel, "unfinished") ? 0 : 1);
}

static int write_buffer(void *queue, void *buffer, unsigned blocks, size_t offset, size_t bytes, void *host,
                        unsigned waits, void *list, Event **place) {
    return enqueue(place, 0);
}

static void *load(const char *variable, const char *entry) { return dlsym(dlopen(getenv(variable), RTLD_NOW), entry); }

static Event *run(char *kernel, Event **place) {
    assert(!((typeof(launch) *)layer[LAUNCH])(&queue_flags, kernel, 2, NULL, (size_t[]){640, 480}, (size_t[]){16, 8}, 0, NULL, place));
    return place ? *place : NULL;
}

int main(int count, char **arguments) {
    void *driver[ENTRIES] = {
        [PLATFORM_INFO] = platform_info, [DEVICE_INFO] = device_info, [CREATE_QUEUE] = create_queue,
        [QUEUE_INFO] = queue_info,       [KERNEL_INFO] = kernel_info, [EVENT_INFO] = event_info,
        [RETAIN] = retain,               [RELEASE] = release,         [PROFILING_INFO] = profiling_info,
        [WRITE] = write_buffer,          [LAUNCH] = launch,
    };
    unsigned entries;
    assert(!((int (*)(unsigned, void *, unsigned *, void ***))load("OPENCL_LAYERS", "clInitLayer"))(ENTRIES, driver, &entries, &layer));
    if ((is_on_cuda = count > 1)) ((int (*)(void))load("CUDA_INJECTION64_PATH", "InitializeInjection"))();

    void *queue = ((typeof(create_queue) *)layer[CREATE_QUEUE])(NULL, driver, 0, NULL);
    typeof(release) *let_go = layer[RELEASE];
    Event *event, *late[EACH];
    for (int index = 0; index < EACH; index++) {
        run("no_event", NULL);
        let_go(run("at_once", &event));
        run("late", &late[index]);
        run("never", &event);
    }
    for (int index = 0; index < EACH; index++) let_go(late[index]);
    ((typeof(write_buffer) *)layer[WRITE])(queue, NULL, 1, 0, 4096, NULL, 0, NULL, NULL);
    run("unfinished", NULL);

    uint64_t value;
    assert(!((typeof(queue_info) *)layer[QUEUE_INFO])(queue, QUEUE_PROPERTIES, 8, &value, NULL) && value == 0);
    assert(((typeof(profiling_info) *)layer[PROFILING_INFO])(event, START, 8, &value, NULL) == NOT_AVAILABLE);
}
