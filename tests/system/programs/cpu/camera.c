// A camera at 25 Hz, in which every frame does the same work and some meet a fault. Usage: camera FAULT…
// Each fault comes in three frames, and costs 80 ms. "threads" and "fork" instead change the whole run.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline, noclone))

enum { PERIOD_US = 40000, FAULT_US = 80000, FRAMES_BETWEEN_FAULTS = 25 };

void gpu_start(void), gpu_run(int kernel), stripped_entry(long until_us);

static volatile long sink;
static pthread_mutex_t map_lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t asked, locked;
static int to_rival[2];

static long now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

// These count the thread's own CPU time, so that a busy machine takes nothing from a fault.
#define BURN(microseconds)                                                                  \
    do {                                                                                    \
        struct timespec start, now;                                                         \
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);                                     \
        do {                                                                                \
            for (int round = 0; round < 20000; round++) sink += round;                      \
            clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);                                   \
        } while ((now.tv_sec - start.tv_sec) * 1000000 + (now.tv_nsec - start.tv_nsec) / 1000 < (microseconds)); \
    } while (0)

APART void preprocess(void) { BURN(8000); }
APART void sort_boxes(void) { BURN(FAULT_US); }
APART void rebuild_map(void) { BURN(FAULT_US); }
APART void read_frame(void) { usleep(FAULT_US), sink++; }
APART void publish(void) { pthread_mutex_lock(&map_lock), pthread_mutex_unlock(&map_lock), sink++; }

APART void descend(int depth) {
    if (depth > 0) descend(depth - 1), sink++;
    else BURN(FAULT_US);
}

static void *mapper(void *unused) {
    prctl(PR_SET_NAME, "mapper");
    for (;;) {
        sem_wait(&asked);
        pthread_mutex_lock(&map_lock);
        sem_post(&locked);
        rebuild_map();
        pthread_mutex_unlock(&map_lock);
    }
    return unused;
}

static void *idler(void *unused) {
    for (;;) usleep(100000);
    return unused;
}

// The rival shares the first core with the camera's thread, and outweighs it.
static void start_rival(void) {
    cpu_set_t first;
    CPU_ZERO(&first);
    CPU_SET(0, &first);
    if (pipe(to_rival) == 0 && fork() == 0) {
        char order;
        close(to_rival[1]);
        prctl(PR_SET_NAME, "cc1plus");
        sched_setaffinity(0, sizeof first, &first);
        while (read(to_rival[0], &order, 1) == 1) BURN(FAULT_US);
        _exit(0);
    }
    gpu_start();
    sched_setaffinity(0, sizeof first, &first);
    sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0});
}

APART void step(const char *fault) {
    gpu_run(0);
    if (!strcmp(fault, "rival") && write(to_rival[1], "", 1) != 1) exit(1);
    preprocess();
    if (!strcmp(fault, "busy")) sort_boxes();
    if (!strcmp(fault, "sleep")) read_frame();
    if (!strcmp(fault, "deep")) descend(20000);
    if (!strcmp(fault, "stripped")) stripped_entry(now_us() + FAULT_US);
    if (!strcmp(fault, "lock")) sem_post(&asked), sem_wait(&locked);
    publish();
    gpu_run(1);
}

int main(int count, char **arguments) {
    const char *faults[16];
    int fault_count = 0, has_rival = 0, forks = 0;
    pthread_t thread;
    for (int index = 1; index < count; index++) {
        has_rival |= !strcmp(arguments[index], "rival");
        if (!strcmp(arguments[index], "fork")) forks = 1;
        else if (strcmp(arguments[index], "threads")) faults[fault_count++] = arguments[index];
        else for (int started = 0; started < 500; started++) pthread_create(&thread, NULL, idler, NULL);
    }
    pthread_create(&thread, NULL, mapper, NULL);
    has_rival ? start_rival() : gpu_start();
    step("");

    long start_us = now_us();
    for (int frame = 1; frame < (3 * fault_count + 2) * FRAMES_BETWEEN_FAULTS; frame++) {
        int turn = frame / FRAMES_BETWEEN_FAULTS - 1, is_due = frame % FRAMES_BETWEEN_FAULTS == 12;
        step(is_due && turn >= 0 && turn < 3 * fault_count ? faults[turn % fault_count] : "");
        if (forks && frame % FRAMES_BETWEEN_FAULTS == 0) {
            if (fork() == 0) execlp("true", "true", NULL), _exit(1);
            wait(NULL);
        }
        usleep(PERIOD_US - (now_us() - start_us) % PERIOD_US);
    }
    if (forks) execlp("true", "true", NULL);
}
