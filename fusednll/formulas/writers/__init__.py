"""Turns formulas into source code: C++ for CUDA and the CPU, and Triton."""
