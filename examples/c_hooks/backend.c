/* A backend in C that reports its memory. malloc stands in for cudaMalloc. */

#include <memledger.h>
#include <stdlib.h>

static memledger_domain gpu;

/* A macro, so that each block's site is the caller's own line. */
#define DEVICE_ALLOC(pointer, bytes, label)                             \
    do {                                                                \
        if (((pointer) = malloc(bytes)))                                \
            memledger_alloc(gpu, (uintptr_t)(pointer), bytes, label);   \
        else                                                            \
            memledger_failed(gpu, bytes, label);                        \
    } while (0)

static void device_free(void *pointer) {
    if (pointer) memledger_free(gpu, (uintptr_t)pointer);
    free(pointer);
}

static void convolve(void) {
    void *input, *workspace;
    DEVICE_ALLOC(input, 8 << 20, "input");
    DEVICE_ALLOC(workspace, 1 << 20, "workspace");
    device_free(input); /* The bug: the workspace is not freed. */
}

void run_backend(void) {
    gpu = memledger_domain_new("cuda:0", MEMLEDGER_DEVICE, 0);
    for (int step = 0; step < 3; step++) {
        convolve();
        memledger_step();
    }
}
