// Preloaded into a program, it prints how many MiB that has resident as it ends.
#include <stdio.h>
#include <unistd.h>

__attribute__((destructor)) static void print_resident_mib(void) {
    long pages = 0;
    if (fscanf(fopen("/proc/self/statm", "r"), "%*d %ld", &pages) == 1) fprintf(stderr, "%ld\n", pages * getpagesize() >> 20);
}
