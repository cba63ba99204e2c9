# Builds fusednll._native. setup.py drives it.
cmake_minimum_required(VERSION 3.24)
project(fusednll LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

include_directories(${CMAKE_CURRENT_SOURCE_DIR}/csrc)
# Contracting a * b + c differently in two kernels would make one pass and two passes differ in their last bits.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fno-fast-math;-ffp-contract=off;-Wall;-Wno-psabi>")
# With fast maths from CXXFLAGS, importing the module would flush the whole process's subnormals to zero.
add_link_options(-fno-fast-math -fno-unsafe-math-optimizations)

# What turns a problem into GPU launches. It needs no Python, so a build step can use it too.
add_library(gpu_launches OBJECT
  csrc/gpu/blocks.cpp
  csrc/gpu/launch.cpp
  csrc/gpu/operands.cpp
  csrc/gpu/rows.cpp
  csrc/gpu/source.cpp
  csrc/gpu/steps.cpp
  csrc/plan/matrices.cpp
  csrc/plan/passes.cpp
  csrc/plan/program.cpp
  csrc/plan/registry.cpp)
add_subdirectory(csrc/cuda)

set(eager_call
  csrc/python/engine.cpp
  csrc/python/guess.cpp
  csrc/python/job.cpp
  csrc/python/kind.cpp
  csrc/python/known_kinds.cpp
  csrc/python/operators.cpp
  csrc/python/plan.cpp
  csrc/python/tensor.cpp)
set(bindings
  csrc/gpu/backend.cpp
  csrc/gpu/bind.cpp
  csrc/python/cpu_backend.cpp
  csrc/python/dropped.cpp
  csrc/python/module.cpp
  csrc/python/programs.cpp
  csrc/python/total.cpp)
pybind11_add_module(_native NO_EXTRAS ${eager_call} ${bindings}
  csrc/cpu/loaded_loops.cpp
  csrc/cpu/run.cpp
  csrc/cpu/team.cpp
  csrc/gpu/driver.cpp
  csrc/plan/row_phases.cpp
  csrc/plan/row_schedule.cpp
  csrc/plan/schedule.cpp
  csrc/plan/shapes.cpp)
# pybind11 costs each file that includes it about five seconds, so each of these groups compiles as one file.
# Names in their unnamed namespaces must differ within a group.
set_target_properties(_native PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(${eager_call} PROPERTIES UNITY_GROUP eager_call)
set_source_files_properties(${bindings} PROPERTIES UNITY_GROUP bindings)
target_link_libraries(_native PRIVATE gpu_launches ${CMAKE_DL_LIBS})

file(GLOB family_headers CONFIGURE_DEPENDS csrc/families/*.h)
list(FILTER family_headers EXCLUDE REGEX "/all[.]h$")

# What compiling a loop at run time takes: the headers, and each instruction set's options.
set(for_users ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/backends/cpu/built)
foreach(folder core cpu families math stages)
  file(GLOB headers CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/csrc/${folder}/*.h)
  foreach(header ${headers})
    cmake_path(GET header FILENAME name)
    set(copy ${for_users}/include/${folder}/${name})
    add_custom_command(OUTPUT ${copy} DEPENDS ${header} COMMENT "Copying ${folder}/${name}"
      COMMAND ${CMAKE_COMMAND} -E copy ${header} ${copy})
    list(APPEND copies ${copy})
  endforeach()
endforeach()
add_custom_target(files_for_users ALL DEPENDS ${copies})

# GCC's own AVX-512 headers set off its uninitialised-variable warnings. These passes are slow on long loops, and
# do not speed them up.
set(for_gcc -Wno-uninitialized -Wno-maybe-uninitialized -fno-gcse -fno-gcse-after-reload -fno-schedule-insns2)

function(add_cpu_kernel isa)
  file(WRITE ${for_users}/${isa}.options "${ARGN}")
  add_library(cpu_${isa} OBJECT csrc/cpu/kernel.cpp csrc/cpu/denominator_loops.cpp csrc/cpu/find_loops.cpp
    csrc/cpu/slabs.cpp csrc/cpu/stage_loops.cpp csrc/cpu/whole_rows.cpp)
  target_precompile_headers(cpu_${isa} PRIVATE csrc/cpu/general_loops.h)
  set(targets cpu_${isa})
  # Families compile apart: in parallel, and only when they change.
  foreach(header ${family_headers})
    cmake_path(GET header STEM family)
    add_library(cpu_${isa}_${family} OBJECT csrc/cpu/formula_loop.cpp)
    target_compile_definitions(cpu_${isa}_${family} PRIVATE
      FUSEDNLL_FAMILY=${family} FUSEDNLL_FAMILY_HEADER="families/${family}.h")
    target_precompile_headers(cpu_${isa}_${family} REUSE_FROM cpu_${isa})
    list(APPEND targets cpu_${isa}_${family})
  endforeach()
  foreach(target ${targets})
    target_compile_definitions(${target} PRIVATE FUSEDNLL_ISA=${isa})
    target_compile_options(${target} PRIVATE "$<$<CXX_COMPILER_ID:GNU>:${for_gcc}>" ${ARGN})
  endforeach()
  target_link_libraries(_native PRIVATE ${targets})
endfunction()

# The baseline comes first, so that the linker keeps its copy of any inline function that they share.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # Each set rules out the next. Else a user's -march would widen the packs of some loops and not of their callers.
  add_cpu_kernel(baseline -mno-avx)
  # With its usual tuning GCC 12 copies a pack in 16-byte pieces, and the next whole load waits for them.
  add_cpu_kernel(avx2 -mavx2 -mfma -mf16c -mbmi2 -mno-avx512f -mtune=skylake-avx512)
  add_cpu_kernel(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c -mbmi2 -mprefer-vector-width=512)
else()
  add_cpu_kernel(baseline)
endif()
