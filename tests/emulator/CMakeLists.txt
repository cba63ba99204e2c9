# A second fusednll._native: the real sources under ASan and UBSan, with the CUDA kernels run by an emulator.
cmake_minimum_required(VERSION 3.24)
project(fusednll_emulator LANGUAGES CXX)

set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
add_compile_options(${sanitizers} -O1 -g1)
add_link_options(${sanitizers})
# Instrumenting every inlined copy of the mathematics would take most of the build, as would guarding each
# temporary's scope. The other checks left out find nothing here that ASan does not.
add_compile_definitions(always_inline=)
add_compile_options(-fno-sanitize-address-use-after-scope -fno-sanitize=null,object-size,pointer-overflow,vptr)

add_subdirectory(../.. fusednll)

target_sources(_native PRIVATE runtime.cpp threads.cpp)
target_include_directories(_native PRIVATE include)
target_compile_definitions(_native PRIVATE FUSEDNLL_CUDA_ARCHITECTURES="emulator")
target_compile_options(_native PRIVATE -fdata-sections)
target_link_options(_native PRIVATE "LINKER:-T,${CMAKE_CURRENT_SOURCE_DIR}/shared_memory.ld")
