/* A stand-in for the CUDA driver: two devices of 64 MiB each, in host memory.
 *
 * Each call is appended to the file `trace`, with its sizes but no addresses. STAND_IN_ASYNC=1
 * makes the devices claim memory pools, so that cudarc uses cuMemAllocAsync. */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, OUT_OF_MEMORY = 2, INVALID_DEVICE = 101 };
enum { DEVICES = 2, CAPACITY = 64 << 20, CONTEXT_BYTES = 5 << 20, POOLS_SUPPORTED = 115 };

typedef uint64_t pointer;
typedef struct { size_t in_use; } device;
/* Lies before each block. */
typedef struct { device *owner; size_t bytes; } header;

static device devices[DEVICES] = {{CONTEXT_BYTES}, {CONTEXT_BYTES}}, pinned, unified;
static __thread device *current;

static int trace(const char *function, size_t argument) {
    FILE *file = fopen("trace", "a");
    if (!file) abort();
    fprintf(file, "%s %zu\n", function, argument);
    fclose(file);
    return SUCCESS;
}
#define TRACE(argument) trace(__func__, argument)

static int allocate(device *owner, pointer *out, size_t bytes) {
    if (bytes > CAPACITY - owner->in_use) return OUT_OF_MEMORY;
    header *block = malloc(sizeof *block + bytes);
    *block = (header){owner, bytes};
    owner->in_use += bytes;
    *out = (pointer)(block + 1);
    return SUCCESS;
}

static size_t release(pointer address) {
    header *block = (header *)address - 1;
    size_t bytes = block->bytes;
    block->owner->in_use -= bytes;
    free(block);
    return bytes;
}

static size_t copy(pointer to, pointer from, size_t bytes) {
    memcpy((void *)to, (void *)from, bytes);
    return bytes;
}

int cuInit(unsigned flags) { return TRACE(flags); }
int cuGetErrorName(int error, const char **out) { *out = "stand-in error"; return TRACE(error); }
int cuGetErrorString(int error, const char **out) { *out = "stand-in error"; return TRACE(error); }

int cuDeviceGet(int *out, int ordinal) {
    TRACE(*out = ordinal);
    return ordinal < DEVICES ? SUCCESS : INVALID_DEVICE;
}

int cuDeviceGetAttribute(int *out, int attribute, int ordinal) {
    const char *async = getenv("STAND_IN_ASYNC");
    *out = attribute != POOLS_SUPPORTED || (async && *async == '1');
    return TRACE(attribute);
}

int cuDevicePrimaryCtxRetain(device **out, int ordinal) { *out = &devices[ordinal]; return TRACE(ordinal); }
int cuDevicePrimaryCtxRelease_v2(int ordinal) { return TRACE(ordinal); }
int cuCtxGetCurrent(device **out) { *out = current; return TRACE(0); }
int cuCtxSetCurrent(device *context) { current = context; return TRACE(context - devices); }
int cuCtxSynchronize(void) { return TRACE(0); }

int cuStreamCreate(pointer *out, unsigned flags) { *out = 0x100; return TRACE(flags); }
int cuStreamDestroy_v2(void *stream) { return TRACE(0); }
int cuStreamSynchronize(void *stream) { return TRACE(0); }
int cuStreamWaitEvent(void *stream, void *event, unsigned flags) { return TRACE(flags); }

int cuEventCreate(pointer *out, unsigned flags) { *out = 0x200; return TRACE(flags); }
int cuEventDestroy_v2(void *event) { return TRACE(0); }
int cuEventRecord(void *event, void *stream) { return TRACE(0); }
int cuEventSynchronize(void *event) { return TRACE(0); }

int cuMemAlloc_v2(pointer *out, size_t bytes) { TRACE(bytes); return allocate(current, out, bytes); }
int cuMemAllocAsync(pointer *out, size_t bytes, void *stream) { TRACE(bytes); return allocate(current, out, bytes); }
int cuMemHostAlloc(pointer *out, size_t bytes, unsigned flags) { TRACE(bytes); return allocate(&pinned, out, bytes); }
int cuMemAllocManaged(pointer *out, size_t bytes, unsigned flags) { TRACE(bytes); return allocate(&unified, out, bytes); }
int cuMemFree_v2(pointer address) { return TRACE(release(address)); }
int cuMemFreeAsync(pointer address, void *stream) { return TRACE(release(address)); }
int cuMemFreeHost(pointer address) { return TRACE(release(address)); }

int cuMemGetInfo_v2(size_t *free_bytes, size_t *total) {
    *total = CAPACITY;
    return TRACE(*free_bytes = CAPACITY - current->in_use);
}

int cuMemsetD8Async(pointer to, unsigned char value, size_t bytes, void *stream) {
    memset((void *)to, value, bytes);
    return TRACE(bytes);
}

int cuMemcpyHtoDAsync_v2(pointer to, pointer from, size_t bytes, void *stream) { return TRACE(copy(to, from, bytes)); }
int cuMemcpyDtoHAsync_v2(pointer to, pointer from, size_t bytes, void *stream) { return TRACE(copy(to, from, bytes)); }
int cuMemcpyDtoDAsync_v2(pointer to, pointer from, size_t bytes, void *stream) { return TRACE(copy(to, from, bytes)); }
