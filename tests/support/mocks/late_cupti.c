// For a program that brings no libcupti: its kernels go to the one that the probe has loaded from CUPTI_PATH.
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

void mock_run(const char *name, uint64_t duration_ns) {
    void *library = dlopen(CUPTI_PATH, RTLD_NOW | RTLD_NOLOAD);
    if (!library) exit(97);
    ((void (*)(const char *, uint64_t))dlsym(library, "mock_run"))(name, duration_ns);
}

void mock_graph(void) { abort(); }
void mock_begin_capture(void) { abort(); }
void mock_end_capture(void) { abort(); }
void mock_replay(void) { abort(); }
void mock_memory(uint64_t address, uint64_t bytes) { abort(); }
void mock_reset(void) { abort(); }
void mock_call(const char *name, uint64_t number) { abort(); }
void mock_load_module(const void *bytes, size_t length) { abort(); }
int mock_shows_modules(void) { abort(); }
void mock_fault(const char *fault, uint32_t number) { abort(); }
_Atomic uint32_t mock_flushes, mock_local_bytes;
