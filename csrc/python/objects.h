// Calls into Python that skip pybind11's packing of arguments, for the path that every loss takes.
#pragma once

#include <pybind11/pybind11.h>

namespace fusednll {

namespace py = pybind11;

inline py::object checked(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

template <class... Handles>
py::object invoke(py::handle function, const Handles&... arguments) {
  PyObject* const pointers[] = {arguments.ptr()..., nullptr};
  return checked(PyObject_Vectorcall(function.ptr(), pointers, sizeof...(arguments), nullptr));
}

inline bool is_true(py::handle object) { return object.ptr() == Py_True; }

// Never released, because the interpreter may be gone before static destructors run.
inline py::handle immortal(py::object object) { return object.release(); }

// A run of borrowed objects.
struct Objects {
  PyObject* const* items = nullptr;
  int count = 0;

  static Objects of(py::handle tuple) {
    if (!PyTuple_Check(tuple.ptr())) throw py::type_error("expected a tuple");
    return {&PyTuple_GET_ITEM(tuple.ptr(), 0), int(PyTuple_GET_SIZE(tuple.ptr()))};
  }

  // None past the end.
  py::handle operator[](int i) const { return i < count ? items[i] : Py_None; }
  Objects from(int first) const { return first < count ? Objects{items + first, count - first} : Objects{}; }
};

// Adds `function` to the module, with positional arguments only. A null result becomes None.
template <py::object (*function)(Objects)>
void define_fast(py::module_& module, const char* name) {
  const auto call = +[](PyObject*, PyObject* const* arguments, Py_ssize_t count) -> PyObject* {
    try {
      py::object result = function({arguments, int(count)});
      return result ? result.release().ptr() : Py_NewRef(Py_None);
    } catch (py::error_already_set& error) {
      error.restore();
    } catch (const py::builtin_exception& error) {
      error.set_error();
    } catch (const std::bad_alloc&) {
      PyErr_NoMemory();
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_RuntimeError, error.what());
    }
    return nullptr;
  };
  static PyMethodDef definition{name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call)),
                                METH_FASTCALL, nullptr};
  module.attr(name) = checked(PyCFunction_New(&definition, nullptr));
}

}  // namespace fusednll
