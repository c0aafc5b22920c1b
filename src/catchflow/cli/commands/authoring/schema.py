"""`schema`."""

import click

from catchflow.cli.terminal import print_json
from catchflow.language.models.flows import Flow
from catchflow.language.models.settings import Settings


@click.command()
@click.option("--project", is_flag=True, help="The schema of catchflow.yaml instead.")
def schema(project: bool) -> None:
    """Print the JSON Schema of flow files, for editors."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    print_json(dialect | (Settings if project else Flow).model_json_schema())
