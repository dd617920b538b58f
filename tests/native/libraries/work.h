// Each file here uses one real library as its manual shows, and keeps some of it alive until exit.
// With `leaks`, it also forgets to release something.
#undef NDEBUG
#include <assert.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void work(bool leaks);
