"""The four ways to compute a call: cuda, triton, cpu and reference.

Each of the first three is a module with two functions. `obstacle(device)` says why it cannot run there, or
gives "". `open(device)` makes the `_native.Backend` (csrc/plan/backend.h) that the engine runs.
"""
