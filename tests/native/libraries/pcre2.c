#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "work.h"

pcre2_code *kept;

static pcre2_code *compile(void) {
  int error;
  size_t offset;
  pcre2_code *code = pcre2_compile((PCRE2_SPTR) "(\\w+)@(\\w+)", PCRE2_ZERO_TERMINATED, 0, &error, &offset, 0);
  assert(code && !pcre2_jit_compile(code, PCRE2_JIT_COMPLETE));
  return code;
}

void work(bool leaks) {
  kept = compile();
  for (int round = 0; round < 200; round++) {
    pcre2_code *code = compile();
    pcre2_match_data *found = pcre2_match_data_create_from_pattern(code, 0);
    assert(pcre2_match(code, (PCRE2_SPTR) "to me@home", 10, 0, 0, found, 0) == 3);
    if (!leaks || round % 50) pcre2_match_data_free(found);
    pcre2_code_free(code);
  }
}
