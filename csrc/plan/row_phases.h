// Orders a row program's steps for whole rows, and finds how long each register must be kept.
#pragma once

#include "core/row_launch.h"

namespace fusednll {

// Fills in `rows` from its registers on. It must have its views already. `steps` are the launch's, and may
// change.
void plan_phases(const Launch& launch, Steps& steps, WholeRows& rows);

}  // namespace fusednll
