"""Writes the C++ of the formulas to csrc/{families,stages,math}: `python tools/write_headers.py`."""

import importlib
import pkgutil
import subprocess
from pathlib import Path

from fusednll.families import FAMILIES
from fusednll.formulas import mathematics, origins
from fusednll.formulas.stages import STAGES
from fusednll.formulas.writers import cpp
from fusednll.programs import stages

CSRC = Path(__file__).parents[1] / "csrc"


def headers() -> dict[Path, str]:
    """The text of each, before it is formatted."""
    modules = [f"{mathematics.__name__}.{each.name}" for each in pkgutil.iter_modules(mathematics.__path__)]
    with origins.recording():
        texts = {
            cpp.header_of(name): cpp.mathematics_header(importlib.import_module(name)) for name in modules
        }
        texts |= {f"families/{name}.h": cpp.family_header(family) for name, family in FAMILIES.items()}
        texts |= {f"stages/{name}.h": cpp.stages_header(getattr(stages, name)) for name in stages.__all__}
    texts["stages/all.h"] = cpp.stage_list(stages, STAGES.values())
    texts["families/all.h"] = cpp.family_list(FAMILIES.values())
    return {CSRC / path: text for path, text in texts.items()}


def main() -> None:
    fresh = headers()
    for path in set((CSRC / "families").iterdir()).difference(fresh):
        path.unlink()
    for path, text in fresh.items():
        command = ["clang-format", f"--assume-filename={path}"]
        formatted = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout
        # An untouched header is not compiled again.
        if not path.exists() or path.read_text() != formatted:
            path.write_text(formatted)


if __name__ == "__main__":
    main()
