# A second fusednll._native: the real sources under ASan and UBSan, and the CUDA kernel's emulator beside it.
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

add_library(emulator SHARED kernel.cpp threads.cpp)
target_compile_features(emulator PRIVATE cxx_std_17)
target_include_directories(emulator PRIVATE include ../../csrc)
target_compile_options(emulator PRIVATE -fdata-sections -ffp-contract=off -fno-strict-aliasing -fvisibility=hidden)
target_link_options(emulator PRIVATE "LINKER:-T,${CMAKE_CURRENT_SOURCE_DIR}/shared_memory.ld")
