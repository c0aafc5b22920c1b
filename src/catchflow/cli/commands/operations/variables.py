"""`variables`."""

import getpass

import click

from catchflow.cli import options
from catchflow.cli.tables import print_table
from catchflow.cli.terminal import print_json, say, tell
from catchflow.client import Client
from catchflow.language.errors import CatchflowError, StepError
from catchflow.language.values import Json, kind_of, to_json

_SHOWN_LENGTH = 60


class _ListByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_bare = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        return super().parse_args(ctx, ["list", *args] if is_bare else args)


@click.group(cls=_ListByDefault)
def variables() -> None:
    """List, get, set and delete the values that outlive a run. Alone, it lists them.

    42 is a number and '"42"' is text. These commands work while no worker is running.
    """


@variables.command("list")
@click.argument("prefix", default="")
@options.task_queue
@options.as_json
@options.connected
async def list_variables(client: Client, prefix: str, task_queue: str, as_json: bool) -> None:
    """List the variables, or those whose names start with PREFIX."""
    found = await client.variables(prefix=prefix, task_queue=task_queue)
    if as_json:
        print_json(found)
    elif not found:
        say(f"The task queue {task_queue} has no variables{f' that start with {prefix!r}' * bool(prefix)}.")
    else:
        rows = [
            (each["name"], _brief(each["value"]), each["set_at"], each["set_by"], each["expires_at"] or "")
            for each in found
        ]
        print_table(("NAME", "VALUE", "SET", "BY", "EXPIRES"), rows)


@variables.command()
@click.argument("name")
@options.task_queue
@options.as_json
@options.connected
async def get(client: Client, name: str, task_queue: str, as_json: bool) -> None:
    """Print a variable's value, as JSON that `set` takes. --json adds who set it, and when."""
    found = await client.variable(name, task_queue=task_queue)
    print_json(found if as_json else found["value"])


@variables.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("given", metavar="VALUE")
@options.duration("--ttl", help="After this long, it is no longer set.")
@click.option("--by", default=getpass.getuser, help="Who sets it.  [default: your user name]")
@options.task_queue
@options.as_json
def set_variable(name: str, given: str, ttl: float | None, by: str, task_queue: str, as_json: bool) -> None:
    """Set a variable. VALUE is JSON, @ and the name of a JSON file, or else text."""
    value = _value_of(given)

    async def work(client: Client) -> None:
        try:
            await client.set_variable(name, value, ttl=ttl, by=by, task_queue=task_queue)
        except StepError as failure:
            raise CatchflowError(f"{failure} {failure.error['suggestion'] or ''}".strip()) from None
        if as_json:
            print_json({"set": name})
        else:
            # Its type shows, since 42 is a number and "42" is text.
            tell(f"Set {name} to {kind_of(value)}.")

    options.run_connected(work)


@variables.command()
@click.argument("name")
@options.task_queue
@options.as_json
@options.connected
async def delete(client: Client, name: str, task_queue: str, as_json: bool) -> None:
    """Delete a variable."""
    await client.delete_variable(name, task_queue=task_queue)
    if as_json:
        print_json({"deleted": name})
    else:
        tell(f"Deleted {name}.")


def _value_of(given: str) -> Json:
    try:
        return options.read_json(given)
    except click.BadParameter as error:
        # What looks like JSON with a slip in it must not be stored as text.
        if given.lstrip().startswith(("{", "[", '"', "@", "--")):
            raise click.BadParameter(error.message, param_hint="VALUE") from None
        return given


def _brief(value: Json) -> str:
    whole = to_json(value).decode()
    return whole if len(whole) <= _SHOWN_LENGTH else whole[: _SHOWN_LENGTH - 1] + "…"
