// Stands in for a CUDA program and its driver. It loads the injected library as the driver does, and then obeys its
// standard input, answering each line: "kernel NAME COUNT NANOSECONDS", "noise COUNT" (kernels whose random
// durations do not compress), "copy", "fork" or "exit CODE".
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

void mock_run(const char *name, unsigned long duration_ns);

int main(void) {
    void *injected = dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW);
    if (!injected || ((int (*)(void))dlsym(injected, "InitializeInjection"))() != 1) return 99;

    char line[512], name[256];
    unsigned long count, duration_ns;
    int code;
    while (fgets(line, sizeof line, stdin)) {
        if (sscanf(line, "kernel %255s %lu %lu", name, &count, &duration_ns) == 3) {
            for (const char *kept = strdup(name); count > 0; count--) mock_run(kept, duration_ns);
        } else if (sscanf(line, "noise %lu", &count) == 1) {
            while (count-- > 0) mock_run("noise", 1 + rand());
        } else if (sscanf(line, "exit %d", &code) == 1) {
            return code;
        } else if (strcmp(line, "copy\n") == 0) {
            mock_run(NULL, 700);
        } else if (fork() == 0) {
            exit(0);
        } else {
            wait(NULL);
        }
        puts("done");
        fflush(stdout);
    }
    return 0;
}
