"""The arithmetic between a program's families. Each module here becomes a header in csrc/stages."""

from fusednll.programs.stages import chain_rule, rows, wrappers

__all__ = ["chain_rule", "rows", "wrappers"]
