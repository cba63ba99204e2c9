// The annotations that let one header serve nvcc and the host compiler.
#pragma once

#ifdef __CUDACC__
#define FUSEDNLL_INLINE __host__ __device__ __forceinline__
#define FUSEDNLL_INLINE_LAMBDA
#define FUSEDNLL_SELDOM __host__ __device__ inline __noinline__
#else
#define FUSEDNLL_INLINE inline __attribute__((always_inline))
#define FUSEDNLL_INLINE_LAMBDA __attribute__((always_inline))
#define FUSEDNLL_SELDOM inline __attribute__((noinline, const))
#endif

// Arrays stay in registers only if every loop over them is unrolled.
#if defined(__CUDA_ARCH__)
#define FUSEDNLL_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define FUSEDNLL_UNROLL
#else
#define FUSEDNLL_UNROLL _Pragma("GCC unroll 16")
#endif

#ifdef __CUDA_ARCH__
#define FUSEDNLL_KEEP_LOOP _Pragma("unroll 1")
#else
#define FUSEDNLL_KEEP_LOOP
#endif

// An expression that is evaluated only if it is called.
#define FUSEDNLL_LAZY(...) [&]() FUSEDNLL_INLINE_LAMBDA { return __VA_ARGS__; }

#define FUSEDNLL_RARELY(condition) __builtin_expect(bool(condition), 0)
