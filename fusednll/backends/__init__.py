"""The four ways to compute a call: cuda, triton, cpu and reference."""
