#include <lauxlib.h>
#include <lualib.h>

#include "work.h"

lua_State *kept;

static lua_State *run(void) {
  lua_State *state = luaL_newstate();
  luaL_openlibs(state);
  assert(!luaL_dostring(state, "t = {} for i = 1, 20000 do t[i % 999] = {i / 3, 's' .. i, function() return i end} end"));
  return state;
}

void work(bool leaks) {
  kept = run();
  for (int round = 0; round < 4; round++) {
    lua_State *state = run();
    if (!leaks || round % 2) lua_close(state);
  }
}
