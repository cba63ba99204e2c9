"""Reads a kernel's code, constants and resources from a cubin, and gets its listing from nvdisasm."""

import functools
import importlib.util
import re
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np

INSTRUCTION_BYTES = 16
_NO_BITS = 8  # The type of a section that takes no room in the file.
_SIZED = 4  # The format of an attribute that is followed by its data.
REGISTER_COUNT, STACK_SIZE = 0x2F, 0x12


def nvdisasm():
    """The disassembler in Triton's wheel, or None."""
    triton = importlib.util.find_spec("triton")
    path = triton and Path(triton.origin).parent / "backends/nvidia/bin/nvdisasm"
    return path if path and path.exists() else None


@functools.cache
def disassemble(code):
    """One string for each instruction. Bare code suits any nvdisasm, whichever toolkit wrote the ELF file."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(code)
        file.flush()
        text = subprocess.check_output([nvdisasm(), "--binary", "SM90", file.name], text=True)
    lines = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;", text)
    assert len(lines) * INSTRUCTION_BYTES == len(code)
    return [" ".join(line.replace(".reuse", "").split()) for line in lines]


def _string(table, start):
    return table[start : table.index(0, start)].decode()


class Cubin:
    def __init__(self, image):
        (table,) = struct.unpack_from("<Q", image, 0x28)
        flags, _, _, _, stride, count, names = struct.unpack_from("<I6H", image, 0x30)
        self.architecture = (
            flags >> 8 if image[8] >= 8 else flags
        ) & 0xFF  # It moved in version 8 of the ABI.
        headers = [struct.unpack_from("<II16xQQ", image, table + i * stride) for i in range(count)]
        contents = [
            bytes(size) if kind == _NO_BITS else image[at : at + size] for _, kind, at, size in headers
        ]
        titles = [_string(contents[names], header[0]) for header in headers]
        self.sections = dict(zip(titles, contents, strict=True))
        self._symbols = [
            (_string(self.sections[".strtab"], name), section, offset)
            for name, section, offset in struct.iter_unpack("<I2xHQ8x", self.sections[".symtab"])
        ]
        # The module's __device__ variables, such as the tables of sin and cos, in memory of their own.
        self._variables = {
            index: np.frombuffer(contents[index], np.uint8).copy()
            for index, title in enumerate(titles)
            if title.startswith(".nv.global")
        }

    @property
    def memory(self):
        """The (address, bytes) of the module's own variables."""
        return [(array.ctypes.data, array.size) for array in self._variables.values()]

    def attribute(self, kernel, wanted):
        info, at = self.sections[".nv.info"], 0
        while at < len(info):
            form, attribute, size = struct.unpack_from("<BBH", info, at)
            if attribute == wanted:
                symbol, value = struct.unpack_from("<II", info, at + 4)
                if self._symbols[symbol][0] == kernel:
                    return value
            at += 4 + (size if form == _SIZED else 0)
        raise ValueError(f"the cubin has no attribute {wanted:#x} for {kernel}")

    def constant_banks(self, kernel):
        """The kernel's banks by number, with the addresses of variables filled in as a loader would."""
        banks = {}
        for title, content in self.sections.items():
            if match := re.fullmatch(rf"\.nv\.constant(\d+)(\.{re.escape(kernel)})?", title):
                bank = banks[int(match[1])] = bytearray(content)
                relocations = [
                    *struct.iter_unpack("<Q4xIq", self.sections.get(".rela" + title, b"")),
                    *(
                        (*entry, 0)
                        for entry in struct.iter_unpack("<Q4xI", self.sections.get(".rel" + title, b""))
                    ),
                ]
                for at, symbol, addend in relocations:
                    _, section, offset = self._symbols[symbol]
                    if section in self._variables:
                        struct.pack_into(
                            "<Q", bank, at, self._variables[section].ctypes.data + offset + addend
                        )
        return banks
