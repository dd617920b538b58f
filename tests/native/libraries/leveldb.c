#include <leveldb/c.h>

#include "work.h"

leveldb_t *kept;

void work(bool leaks) {
  char *error = 0, key[16], value[500] = {1};
  leveldb_options_t *options = leveldb_options_create();
  leveldb_writeoptions_t *writing = leveldb_writeoptions_create();
  leveldb_options_set_create_if_missing(options, 1);
  leveldb_destroy_db(options, "db", &error);
  kept = leveldb_open(options, "db", &error);
  for (int round = 0; round < 20000; round++) {
    leveldb_writebatch_t *batch = leveldb_writebatch_create();
    leveldb_writebatch_put(batch, key, sprintf(key, "%d", round), value, sizeof value);
    leveldb_write(kept, writing, batch, &error);
    if (!leaks || round % 5000) leveldb_writebatch_destroy(batch);
  }
  leveldb_compact_range(kept, 0, 0, 0, 0);
  leveldb_writeoptions_destroy(writing);
  leveldb_options_destroy(options);
  assert(!error);
}
