"""Builds the command that runs one of Tailwall's modules in a new Python process."""

import sys

from runner.protocol.assets import PACKAGE


def module_command(module: str, *arguments: str, first: str = "") -> list[str]:
    """Returns a command that calls the module's `main`, with `arguments` in `sys.argv`. It uses
    this copy of Tailwall, even if that is not installed. The code in `first` runs before the
    module is imported."""
    steps = "import sys", "sys.path.insert(0, sys.argv.pop())", first, f"from {module} import main"
    code = "; ".join(filter(None, [*steps, "main()"]))
    return [sys.executable, "-Pc", code, *arguments, str(PACKAGE.parent)]
