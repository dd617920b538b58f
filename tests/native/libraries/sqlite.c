#include <sqlite3.h>

#include "work.h"

sqlite3 *kept;

void work(bool leaks) {
  assert(!sqlite3_open(":memory:", &kept));
  assert(!sqlite3_exec(kept, "create table t as with recursive n(i) as (select 1 union all select i + 1 from n "
                             "where i < 20000) select i, randomblob(64) b from n; create index x on t(b)", 0, 0, 0));
  for (int round = 0; round < 20; round++) {
    char **rows;
    int count, columns;
    assert(!sqlite3_get_table(kept, "select i from t limit 50", &rows, &count, &columns, 0));
    if (!leaks || round % 5) sqlite3_free_table(rows);
  }
}
