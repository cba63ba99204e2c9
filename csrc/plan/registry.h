// Everything that a call can name as its family: those in `Families`, and those defined while running.
//
// It is used with the GIL held. A definition never changes or moves once it is added.
#pragma once

#include <optional>
#include <string>

#include "plan/program.h"

namespace fusednll {

struct Definition {
  std::string name;
  int32_t parameters;
  bool drop_in = false;
  std::optional<Program> program;
  bool is_own = false;  // A user's family, whose code is written and compiled at first use.
};

// Beyond `Families`, numbers differ from one process to the next. Both throw if there is no such family.
int32_t family_number(const std::string& name);
const Definition& definition_of(int32_t number);

// The first definition of a name stays.
int32_t define(Definition definition);

}  // namespace fusednll
