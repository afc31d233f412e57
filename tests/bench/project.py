"""A generated C project, as a tree for tar, git, grep and make to work on."""

from __future__ import annotations

import os
from pathlib import Path

HEADERS, SOURCES, MODULES_PER_GROUP, LINES = 8, 2, 4, 100

MAKEFILE = """\
objects := $(patsubst %.c,%.o,$(wildcard src/*/*/*.c))
project.a: $(objects)
\t$(AR) rcs $@ $^
"""


def generate(root: Path, modules: int) -> None:
    """Each module is a directory of ten files of about 3 KB, and each of its sources includes all of its headers."""
    for module in range(modules):
        directory = root / f"src/group{module // MODULES_PER_GROUP}/module{module}"
        directory.mkdir(parents=True)
        for header in range(HEADERS):
            lines = (f"int call_{module}_{header}_{line}(int value);\n" for line in range(LINES))
            (directory / f"part{header}.h").write_text("".join(lines))
        includes = "".join(f'#include "part{header}.h"\n' for header in range(HEADERS))
        for source in range(SOURCES):
            lines = (f"const int value_{module}_{source}_{line} = {line};\n" for line in range(LINES))
            (directory / f"unit{source}.c").write_text(includes + "".join(lines))
    (root / "Makefile").write_text(MAKEFILE)


def count_names(root: Path) -> int:
    """The directory itself and all below it."""
    return 1 + sum(len(directories) + len(files) for _, directories, files in os.walk(root))
