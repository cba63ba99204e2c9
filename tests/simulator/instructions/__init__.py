"""What each instruction does to the active threads `t`."""

from tests.simulator.instructions import access, control, conversion, floating, integer, logic, special, warp
from tests.simulator.instructions.table import meaning

__all__ = ["access", "control", "conversion", "floating", "integer", "logic", "meaning", "special", "warp"]
