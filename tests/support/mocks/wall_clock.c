// Preloaded, it sets the wall clock back to 1970 while the working directory has a file named it-is-1970.
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int is_stepped = clock == CLOCK_REALTIME && access("it-is-1970", F_OK) == 0;
    int outcome = syscall(SYS_clock_gettime, clock, time);
    if (is_stepped) time->tv_sec %= 1000;
    return outcome;
}
