#include <onnxruntime_c_api.h>

#include "work.h"

// The graph y = Relu(x).
static const char MODEL[] = "\x08\x08\x3a\x27\x0a\x0c\x0a\x01x\x12\x01y\x22\x04Relu\x12\x01g"
                            "\x5a\x09\x0a\x01x\x12\x04\x0a\x02\x08\x01\x62\x09\x0a\x01y\x12\x04\x0a\x02\x08\x01"
                            "\x42\x02\x10\x0d";

OrtEnv *environment;
OrtSession *kept;

void work(bool leaks) {
  const OrtApi *api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  const char *in = "x", *out = "y";
  OrtSessionOptions *options;
  OrtAllocator *allocator;
  assert(!api->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "work", &environment) && !api->CreateSessionOptions(&options));
  assert(!api->CreateSessionFromArray(environment, MODEL, sizeof MODEL - 1, options, &kept));
  assert(!api->GetAllocatorWithDefaultOptions(&allocator));
  api->ReleaseSessionOptions(options);
  for (int round = 0; round < 20; round++) {
    OrtValue *x, *y = 0;
    assert(!api->CreateTensorAsOrtValue(allocator, (int64_t[]){50000}, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &x));
    assert(!api->Run(kept, 0, &in, (const OrtValue *const *)&x, 1, &out, 1, &y));
    api->ReleaseValue(y);
    if (!leaks || round % 5) api->ReleaseValue(x);
  }
}
