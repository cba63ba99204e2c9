// What the engine leaves to Python. fusednll/engine/eager.py connects these.
#pragma once

#include "python/objects.h"

namespace fusednll {

struct Policy {
  py::handle is_watched, choose_backend, record, differentiate_reference, raise_pending, raise_error,
      make_error_cells, error_cells, has_cuda_graph_trees, guess_cells;
};

inline Policy& policy() {
  static Policy instance;
  return instance;
}

inline void* address_from(py::handle integer) { return reinterpret_cast<void*>(integer.cast<uintptr_t>()); }

}  // namespace fusednll
