"""The families that have kernels. Each module here declares one, or a few forms of one."""

import importlib
import pkgutil

from fusednll.families.declaration import FAMILIES, Family, Interval

__all__ = ["FAMILIES", "LIKELIHOODS", "Family", "Interval"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

# Those that are a distribution's own. "given" only masks and reduces a loss that was computed elsewhere.
LIKELIHOODS = [name for name, x in FAMILIES.items() if not (x.drop_in or x.is_part or name == "given")]
