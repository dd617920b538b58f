// As a library, it has a thread-local. As a program, it opens many copies of that while a thread
// allocates, so that the loader has to grow the thread's table of thread-locals. It loses 777 bytes.
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

__thread char variable[100];

char *touch(void) { return variable; }

static void *lose(void *paths) {
  for (char **path = paths; *path; path++) {
    char *(*touch)(void) = dlsym(dlopen(*path, RTLD_NOW), "touch");
    free(malloc(*touch() + 1));
  }
  return malloc(777) ? 0 : paths;
}

int main(int count, char **arguments) {
  pthread_t thread;
  return pthread_create(&thread, 0, lose, arguments + 1) || pthread_join(thread, 0);
}
