"""`init`."""

import shlex
from importlib.resources import files
from pathlib import Path

import click

from catchflow.cli.terminal import tell
from catchflow.language.errors import CatchflowError


@click.command()
@click.argument("folder", metavar="[DIR]", type=Path, default=".")
def init(folder: Path) -> None:
    """Write a starter project."""
    starters = [file for file in files("catchflow").joinpath("starter").iterdir() if file.is_file()]
    if taken := [file.name for file in starters if (folder / file.name).exists()]:
        raise CatchflowError(f"{folder} has {' and '.join(sorted(taken))} already. Nothing was written.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file in sorted(starters, key=lambda file: file.name):
            (folder / file.name).write_bytes(file.read_bytes())
            tell(f"Wrote {folder / file.name}")
    except OSError as error:
        raise CatchflowError(f"Can't write to {folder}: {error.strerror}.") from None
    hello = shlex.quote(str(folder / "hello.yaml"))
    tell(f"\nRun it:       catchflow run {hello}")
    tell(f"Test it:      catchflow test {shlex.quote(str(folder))}")
    tell(f"""See it fail:  catchflow run {hello} --input '{{"name": "nobody"}}'""")
