"""Times fusednll against torch: the harness behind `python -m fusednll bench`.

A `Case` builds a `Contest` between contenders that compute the same tensors. `measure` checks that they
do, times them in turns and records their memory, and `report` turns the results into a table.
"""
