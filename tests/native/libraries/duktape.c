#include <duktape.h>

#include "work.h"

duk_context *kept;

static duk_context *run(void) {
  duk_context *context = duk_create_heap_default();
  duk_eval_string(context, "var t = []; for (var i = 0; i < 5000; i++) t[i % 499] = {x: i / 3, s: 's' + i, t: t}");
  return context;
}

void work(bool leaks) {
  kept = run();
  for (int round = 0; round < 4; round++) {
    duk_context *context = run();
    if (!leaks || round % 2) duk_destroy_heap(context);
  }
}
