// Preloaded, it appends the name of each file that has been synced to the file syncs in the working directory.
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int fdatasync(int descriptor) {
    char link[64], path[4096] = "";
    int outcome = syscall(SYS_fdatasync, descriptor);
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    FILE *log = fopen("syncs", "a");
    if (log && readlink(link, path, sizeof path - 1) > 0) fprintf(log, "%s\n", strrchr(path, '/') + 1);
    if (log) fclose(log);
    return outcome;
}
