"""One module per command, named after it. A module is imported only when its command runs."""

from functools import cache
from pathlib import Path


@cache
def modules() -> dict[str, str]:
    """The module of each command, by the command's name."""
    return {
        file.stem.replace("_", "-"): f"{__name__}.{file.parent.name}.{file.stem}"
        for file in Path(__file__).parent.glob("*/[!_.]*.py")
    }
