# What the cuda backend needs beside the module: its headers for NVRTC and, with nvcc, the usual kernels.
set(FUSEDNLL_NVCC "" CACHE FILEPATH "Empty precompiles no kernels.")
set(FUSEDNLL_CUDA_ARCHITECTURES "" CACHE STRING "Those to precompile for, such as 80;90.")
set(built ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/backends/cuda/built)
cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH csrc)

file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${csrc}
  ${csrc}/core/*.h ${csrc}/cuda/*.cuh ${csrc}/families/*.h ${csrc}/gpu/kind.h ${csrc}/math/*.h
  ${csrc}/stages/*.h)
list(TRANSFORM headers PREPEND ${built}/include/ OUTPUT_VARIABLE products)
foreach(header ${headers})
  add_custom_command(OUTPUT ${built}/include/${header} DEPENDS ${csrc}/${header} COMMENT "Copying ${header}"
    COMMAND ${CMAKE_COMMAND} -E copy ${csrc}/${header} ${built}/include/${header})
endforeach()

if(FUSEDNLL_NVCC)
  add_executable(usual_kernels ${csrc}/gpu/usual_kernels.cpp)
  target_link_libraries(usual_kernels PRIVATE gpu_launches)
  # Left untouched if it is the same, so that a change to another family does not run nvcc.
  add_custom_command(OUTPUT usual.cu DEPENDS usual_kernels
    COMMAND usual_kernels usual.draft COMMAND ${CMAKE_COMMAND} -E copy_if_different usual.draft usual.cu)
  foreach(architecture ${FUSEDNLL_CUDA_ARCHITECTURES})
    set(cubin ${built}/usual/sm_${architecture}.cubin)
    add_custom_command(OUTPUT ${cubin} DEPENDS usual.cu DEPFILE sm_${architecture}.d
      COMMENT "Precompiling the usual CUDA kernels for sm_${architecture}"
      COMMAND ${FUSEDNLL_NVCC} --cubin --gpu-architecture=sm_${architecture} --std=c++17 --fmad=false -I${csrc}
        -MD -MF sm_${architecture}.d -o ${cubin} usual.cu)
    list(APPEND products ${cubin})
  endforeach()
endif()

# What an earlier build left, for an architecture or a header that this one lacks, would be out of date.
file(GLOB_RECURSE leftovers ${built}/*)
list(REMOVE_ITEM leftovers ${products})
file(REMOVE "${built}/none" ${leftovers})
add_custom_target(cuda_files ALL DEPENDS ${products})
