// A library that links the CUDA driver, as ggml's back end does. Each function loses one block.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuMemAlloc_v2(unsigned long long *address, size_t bytes);

int lose_by_import(size_t bytes) {
  void *context;
  unsigned long long address;
  return cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) || cuMemAlloc_v2(&address, bytes);
}

int lose_by_lookup(size_t bytes) {
  int (*allocate)(unsigned long long *, size_t) = dlsym(RTLD_DEFAULT, "cuMemAlloc_v2");
  unsigned long long address;
  return !allocate || allocate(&address, bytes);
}
