"""`python -m tools.gpu_check --out DIR`: everything that needs a GPU, the most telling first.

`stages` says what runs, `runner` gives the stages their turns, `journal` keeps each result as it comes,
`plugin` orders pytest's tests and writes their results there, and `summary` reports from it.
"""
