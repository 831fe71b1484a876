// A library whose busy function has no symbol once it is stripped.
#include <time.h>

static volatile long sink;

static __attribute__((noinline)) void hidden(long until_us) {
    for (struct timespec now = {0}; now.tv_sec * 1000000 + now.tv_nsec / 1000 < until_us;) {
        for (int round = 0; round < 20000; round++) sink += round;
        clock_gettime(CLOCK_MONOTONIC, &now);
    }
}

void stripped_entry(long until_us) { hidden(until_us), sink++; }
