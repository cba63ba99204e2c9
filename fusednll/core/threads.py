"""Gives the native module torch's threads, as the package is imported."""

import os

from fusednll import _native
from fusednll.core import internals

# Its file. If torch has none, this is "" and the native module works on one thread.
OPENMP_RUNTIME = os.fsdecode(_native.share_threads_of(os.fsencode(internals.NATIVE_LIBRARY)))
