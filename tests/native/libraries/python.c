#include <Python.h>

#include "work.h"

void work(bool leaks) {
  Py_InitializeEx(0);
  assert(!PyRun_SimpleString("import json\nkept = json.loads(json.dumps([{'n': n, 's': str(n)} for n in range(3000)]))"));
  for (int round = 0; round < 20; round++) {
    PyObject *bytes = PyBytes_FromStringAndSize(0, 10000 + round);
    if (!leaks || round % 5) Py_DECREF(bytes);
  }
}
