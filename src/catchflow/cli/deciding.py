"""What `approve` and `reject` share."""

import click

from catchflow.cli import options
from catchflow.cli.terminal import print_json, tell
from catchflow.client import Client
from catchflow.client.runs import approvals
from catchflow.language.values import Json


def decision_command(name: str, approved: bool, help: str) -> click.Command:
    """Make the command `approve` or `reject`."""

    @click.command(name, help=help)
    @click.argument("run_id", metavar="ID")
    @options.author
    @click.option("--step", help="Which approval, if several are waiting.")
    @options.as_json
    @options.connected
    async def command(
        client: Client,
        run_id: str,
        by: str,
        comment: str | None,
        step: str | None,
        as_json: bool,
        values: Json = None,
    ) -> None:
        made = await approvals.decide(
            client.cluster.temporal,
            run_id,
            approved=approved,
            by=by,
            comment=comment,
            step=step,
            values=values,
        )
        if as_json:
            print_json(made)
        else:
            tell(f"{'Approved' if approved else 'Rejected'} {made['step']} of {made['run']}, as {by}.")

    if approved:
        options.json_value("--values", help='The values of its fields, such as {"total": 12.5}.')(command)
    return command
