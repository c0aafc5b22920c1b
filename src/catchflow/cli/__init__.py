"""The `catchflow` command. Exit 0: completed. Exit 1: failed or cancelled. Exit 2: a bad flow file or usage."""

import gc
import os
from importlib import import_module
from typing import Any

import click

from catchflow.activities.connections.redacted_output import redact_streams
from catchflow.cli import commands
from catchflow.cli.terminal import say
from catchflow.language.errors import CatchflowError
from catchflow.language.values import nearest, whole_text


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(commands.modules())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        name = cmd_name.replace("-", "_")
        # Imports make much and free nothing. Frozen, what they made is spared later walks too, and one at exit.
        gc.disable()
        try:
            command: click.Command = getattr(import_module(commands.modules()[cmd_name]), name)
        except CatchflowError as error:  # A broken installation. `--help` comes here outside `invoke`.
            say(str(error), fg="red")
            ctx.exit(error.exit_code)
        gc.freeze()
        gc.enable()
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Bytes that are not UTF-8 become U+FFFD, except in the name of a file."""
        return super().parse_args(ctx, [a if os.path.lexists(a.lstrip("@")) else whole_text(a) for a in args])

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        # click looks for a near name only among commands that are loaded.
        known = self.list_commands(ctx)
        if args[0] not in known and not ctx.resilient_parsing and (hint := nearest(args[0], known)):
            ctx.fail(f"No such command {args[0]!r}{hint}.")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CatchflowError as error:
            say(str(error), fg="red")
            ctx.exit(error.exit_code)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="catchflow")
def main() -> None:
    """Run flows on Temporal, with retries, error rules and on-error flows."""
    redact_streams()
