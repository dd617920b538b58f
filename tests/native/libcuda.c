/* A stand-in for the CUDA driver: two devices of 64 MiB each, in host memory.
 *
 * It has these habits of the real one. Pools lie at low addresses that the host cannot read. A free on
 * the null stream is refused without a context. Managed memory is a shared mapping of a file. A context
 * reserves more addresses than it needs, and gives the rest back.
 *
 * Each call is appended to the file `trace`, with its sizes but no addresses, unless UNTRACED is
 * defined. STAND_IN_ASYNC=1 makes the devices claim memory pools, so that cudarc uses cuMemAllocAsync. */

#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_DEVICE = 101, INVALID_CONTEXT = 201 };
enum { DEVICES = 2, CAPACITY = 64 << 20, CONTEXT_BYTES = 5 << 20, POOLS_SUPPORTED = 115, SLOTS = 64 };

typedef uint64_t pointer;
/* Also stands for its primary context and its default pool. Any other context is a copy. */
typedef struct { size_t in_use, in_pool; int ordinal, retained; } device;
typedef struct { device *context; int is_capturing; } queue;
/* Lies before each block. */
typedef struct { device *owner; size_t bytes; } header;

static device devices[DEVICES] = {{CONTEXT_BYTES, 0, 0}, {CONTEXT_BYTES, 0, 1}}, pinned, unified;
static __thread device *current, *pushed;

/* A pool's block has the addresses of one slot, and its store elsewhere. */
static const pointer POOL_START = 0x302000000;
static pointer stores[SLOTS];
static struct { pointer start; size_t bytes; } managed[SLOTS];

static int trace(const char *function, size_t argument) {
    FILE *file = fopen("trace", "a");
    if (!file) abort();
    fprintf(file, "%s %zu\n", function, argument);
    fclose(file);
    return SUCCESS;
}
#ifdef UNTRACED
#define TRACE(argument) ((void)(argument), SUCCESS)
#else
#define TRACE(argument) trace(__func__, argument)
#endif

static int allocate(device *owner, pointer *out, size_t bytes) {
    if (bytes == 0) return INVALID_VALUE;
    if (bytes > CAPACITY - owner->in_use) return OUT_OF_MEMORY;
    header *block = malloc(sizeof *block + bytes);
    *block = (header){owner, bytes};
    owner->in_use += bytes;
    *out = (pointer)(block + 1);
    return SUCCESS;
}

static int allocate_in_pool(device *pool, pointer *out, size_t bytes) {
    pointer store;
    if (bytes == 0) return *out = 0;
    int result = allocate(pool, &store, bytes), slot = 0;
    if (result != SUCCESS) return result;
    while (!__sync_bool_compare_and_swap(&stores[slot], 0, store))
        if (++slot == SLOTS) abort();
    pool->in_pool += bytes;
    *out = POOL_START + (pointer)slot * CAPACITY;
    return SUCCESS;
}

static pointer *slot_of(pointer address) {
    pointer slot = (address - POOL_START) / CAPACITY;
    return slot < SLOTS ? &stores[slot] : NULL;
}

static void *on_host(pointer address) {
    return (void *)(slot_of(address) ? *slot_of(address) + (address - POOL_START) % CAPACITY : address);
}

static size_t release(pointer address) {
    if (!address) return 0;
    for (int slot = 0; address % 4096 == 0 && slot < SLOTS; slot++) {
        if (managed[slot].start != address) continue;
        size_t bytes = managed[slot].bytes;
        managed[slot].start = 0;
        munmap((void *)address, bytes);
        return bytes;
    }
    header *block = (header *)on_host(address) - 1;
    size_t bytes = block->bytes;
    block->owner->in_use -= bytes;
    if (slot_of(address)) block->owner->in_pool -= bytes, *slot_of(address) = 0;
    free(block);
    return bytes;
}

static size_t copy(pointer to, pointer from, size_t bytes) {
    if (bytes) memcpy(on_host(to), on_host(from), bytes);
    return bytes;
}

static void reserve_addresses(void) {
    size_t size = 256 << 20;
    char *all = mmap(NULL, 2 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *kept = (char *)(((uintptr_t)all + size - 1) & -size);
    munmap(all, kept - all);
    munmap(kept + size, all + size - kept);
    mmap(kept, 2 << 20, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

/* The handles 1 and 2 name the current context's own streams. */
static device *context_of(queue *stream) { return (uintptr_t)stream > 2 ? stream->context : current; }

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

int cuDevicePrimaryCtxRetain(device **out, int ordinal) {
    if ((*out = &devices[ordinal])->retained++ == 0) reserve_addresses();
    return TRACE(ordinal);
}
int cuDevicePrimaryCtxRelease_v2(int ordinal) { devices[ordinal].retained--; return TRACE(ordinal); }
int cuDevicePrimaryCtxGetState(int ordinal, unsigned *flags, int *active) { *active = devices[ordinal].retained > 0; return TRACE(ordinal); }
int cuCtxCreate_v2(device **out, unsigned flags, int ordinal) {
    *(current = *out = malloc(sizeof **out)) = devices[ordinal];
    return TRACE(ordinal);
}
int cuCtxDestroy_v2(device *context) { current = NULL; return TRACE(0); }
int cuCtxGetDevice(int *out) { return current ? TRACE(*out = current->ordinal) : INVALID_CONTEXT; }
int cuCtxGetCurrent(device **out) { *out = current; return TRACE(0); }
int cuCtxSetCurrent(device *context) { current = context; return TRACE(context ? context->ordinal : -1); }
int cuCtxPushCurrent_v2(device *context) { pushed = current; current = context; return TRACE(0); }
int cuCtxPopCurrent_v2(device **out) { *out = current; current = pushed; return TRACE(0); }
int cuCtxSynchronize(void) { return TRACE(0); }

int cuStreamCreate(queue **out, unsigned flags) { *(*out = malloc(sizeof **out)) = (queue){current}; return TRACE(flags); }
int cuStreamDestroy_v2(queue *stream) { free(stream); return TRACE(0); }
/* Like a driver before CUDA 12.8, it has no cuStreamGetDevice. */
int cuStreamGetCtx(queue *stream, device **out) { *out = context_of(stream); return TRACE(0); }
int cuStreamBeginCapture_v2(queue *stream, int mode) { stream->is_capturing = 1; return TRACE(mode); }
int cuStreamEndCapture(queue *stream, void **graph) { stream->is_capturing = 0; return TRACE(0); }
int cuStreamIsCapturing(queue *stream, int *out) { return TRACE(*out = (uintptr_t)stream > 2 && stream->is_capturing); }
int cuStreamSynchronize(void *stream) { return TRACE(0); }
int cuStreamWaitEvent(void *stream, void *event, unsigned flags) { return TRACE(flags); }

int cuEventCreate(pointer *out, unsigned flags) { *out = 0x200; return TRACE(flags); }
int cuEventDestroy_v2(void *event) { return TRACE(0); }
int cuEventRecord(void *event, void *stream) { return TRACE(0); }
int cuEventSynchronize(void *event) { return TRACE(0); }

int cuMemAlloc_v2(pointer *out, size_t bytes) { TRACE(bytes); return allocate(current, out, bytes); }
/* Unlike cuMemAlloc, it takes a size of 0. */
int cuMemAllocAsync(pointer *out, size_t bytes, queue *stream) {
    TRACE(bytes);
    if (!context_of(stream)) return INVALID_CONTEXT;
    /* A graph's block has an address at once, and memory only when the graph runs. */
    if ((uintptr_t)stream > 2 && stream->is_capturing) return *out = 0xa02000000, SUCCESS;
    return allocate_in_pool(context_of(stream), out, bytes);
}
int cuMemAllocFromPoolAsync(pointer *out, size_t bytes, device *pool, queue *stream) {
    TRACE(bytes);
    return allocate_in_pool(pool, out, bytes);
}
int cuMemAllocPitch_v2(pointer *out, size_t *pitch, size_t width, size_t rows, unsigned element) {
    *pitch = (width + 511) / 512 * 512;
    TRACE(width);
    return allocate(current, out, *pitch * rows);
}
int cuMemHostAlloc(pointer *out, size_t bytes, unsigned flags) { TRACE(bytes); return allocate(&pinned, out, bytes); }
int cuMemAllocManaged(pointer *out, size_t bytes, unsigned flags) {
    TRACE(bytes);
    if (bytes == 0) return INVALID_VALUE;
    if (bytes > CAPACITY) return OUT_OF_MEMORY;
    FILE *file = tmpfile();
    if (!file || ftruncate(fileno(file), bytes)) abort();
    *out = (pointer)mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0);
    int slot = 0;
    while (!__sync_bool_compare_and_swap(&managed[slot].start, 0, *out))
        if (++slot == SLOTS) abort();
    managed[slot].bytes = bytes;
    return fclose(file);
}
int cuMemFree_v2(pointer address) { return TRACE(release(address)); }
int cuMemFreeAsync(pointer address, queue *stream) { return context_of(stream) ? TRACE(release(address)) : INVALID_CONTEXT; }
int cuMemFreeHost(pointer address) { return TRACE(release(address)); }

int cuMemHostRegister_v2(void *address, size_t bytes, unsigned flags) { return TRACE(bytes); }
int cuMemHostUnregister(void *address) { return TRACE(0); }
int cuDeviceGetDefaultMemPool(device **out, int ordinal) { *out = &devices[ordinal]; return TRACE(ordinal); }
/* The properties begin with the type of memory, the handles' type, and the location's type and id. */
int cuMemPoolCreate(device **out, const unsigned *properties) {
    *out = properties[0] == 2 ? &unified : properties[2] == 1 ? &devices[properties[3]] : &pinned;
    return TRACE(0);
}
int cuMemPoolGetAttribute(device *pool, int attribute, uint64_t *out) { *out = pool->in_pool; return TRACE(attribute); }

/* Virtual memory, for one handle that is released before it is unmapped. */
static pointer mapped;
int cuMemAddressReserve(pointer *out, size_t bytes, size_t align, pointer hint, uint64_t flags) { *out = 0x300200000; return TRACE(bytes); }
int cuMemCreate(pointer *out, size_t bytes, const void *properties, uint64_t flags) { TRACE(bytes); return allocate(current, out, bytes); }
int cuMemMap(pointer address, size_t bytes, size_t offset, pointer handle, uint64_t flags) { mapped = handle; return TRACE(bytes); }
int cuMemRelease(pointer handle) { return TRACE(handle == mapped ? 0 : release(handle)); }
int cuMemUnmap(pointer address, size_t bytes) { return TRACE(release(mapped)); }

int cuGetProcAddress_v2(const char *name, void **out, int version, uint64_t flags, int *status) {
    *out = !strcmp(name, "cuGetProcAddress") ? (void *)cuGetProcAddress_v2
         : !strcmp(name, "cuMemAlloc")       ? (void *)cuMemAlloc_v2
         : !strcmp(name, "cuMemFree")        ? (void *)cuMemFree_v2
         : !strcmp(name, "cuMemAllocAsync")  ? (void *)cuMemAllocAsync
         : !strcmp(name, "cuMemFreeAsync")   ? (void *)cuMemFreeAsync
                                             : NULL;
    return TRACE(version);
}

int cuMemGetInfo_v2(size_t *free_bytes, size_t *total) {
    *total = CAPACITY;
    return TRACE(*free_bytes = CAPACITY - current->in_use);
}

int cuMemsetD8Async(pointer to, unsigned char value, size_t bytes, void *stream) {
    if (bytes) memset(on_host(to), value, bytes);
    return TRACE(bytes);
}

int cuMemcpyHtoDAsync_v2(pointer to, pointer from, size_t bytes, void *stream) { return TRACE(copy(to, from, bytes)); }
int cuMemcpyDtoHAsync_v2(pointer to, pointer from, size_t bytes, void *stream) { return TRACE(copy(to, from, bytes)); }
int cuMemcpyDtoDAsync_v2(pointer to, pointer from, size_t bytes, void *stream) { return TRACE(copy(to, from, bytes)); }
