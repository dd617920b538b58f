// As a library, its constructor makes the process's first block while it holds the locale's lock. As a
// program, it takes the address of `malloc`, sets the locale again, and loses 4,321 bytes.
#include <locale.h>
#include <pthread.h>
#include <stdlib.h>

#ifdef LIBRARY
__attribute__((constructor)) static void choose_locale(void) { setlocale(LC_ALL, "C.UTF-8"); }
#else
void *(*volatile allocate)(size_t);

static void *lose(void *unused) { return allocate(4321) ? unused : &unused; }

int main(void) {
  pthread_t thread;
  allocate = malloc;
  setlocale(LC_ALL, "C");
  return pthread_create(&thread, 0, lose, 0) || pthread_join(thread, 0);
}
#endif
