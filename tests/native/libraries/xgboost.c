#include <xgboost/c_api.h>

#include "work.h"

enum { ROWS = 2000, COLUMNS = 8 };

BoosterHandle kept;
DMatrixHandle training;

static DMatrixHandle matrix(void) {
  static float values[ROWS * COLUMNS];
  DMatrixHandle made;
  for (int index = 0; index < ROWS * COLUMNS; index++) values[index] = rand() / (float)RAND_MAX;
  assert(!XGDMatrixCreateFromMat(values, ROWS, COLUMNS, -1, &made) && !XGDMatrixSetFloatInfo(made, "label", values, ROWS));
  return made;
}

void work(bool leaks) {
  training = matrix();
  assert(!XGBoosterCreate(&training, 1, &kept));
  for (int round = 0; round < 6; round++) {
    assert(!XGBoosterUpdateOneIter(kept, round, training));
    DMatrixHandle batch = matrix();
    if (!leaks || round % 3) XGDMatrixFree(batch);
  }
}
