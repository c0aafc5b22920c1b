"""The `dataset` step."""

import asyncio
from difflib import get_close_matches

from catchflow.activities.connections.transfers import working
from catchflow.activities.kinds.storage import dataset_appends, tables
from catchflow.activities.kinds.storage.blobs import load, refuse_secrets, save
from catchflow.activities.kinds.storage.kinds import Dataset, TableFormat, is_dataset_name, table_format
from catchflow.language.errors import invalid_input
from catchflow.language.kinds.content import Reference
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.values import Json, Object


async def perform(dataset: Dataset, attempt: AttemptContext) -> Json:
    """Append rows to a dataset, read some, or export all to a file."""
    if dataset.append:
        attempt.doing = f"Appending to the dataset {dataset.append}"
        refuse_secrets(attempt)
        await dataset_appends.append(dataset.append, dataset.rows or [], attempt)
        return {"appended": len(dataset.rows or [])}
    if dataset.read:
        return await _read(dataset, dataset.read, attempt)
    assert dataset.export and dataset.to
    attempt.doing = f"Exporting the dataset {dataset.export}"
    is_csv = _format(dataset, dataset.to) == "csv"
    rows, total = await dataset_appends.read(dataset.export, 0, None, attempt)
    rows = _picked(rows, dataset.columns)
    with working(attempt):
        if is_csv:
            delimiter = dataset.delimiter or ("\t" if dataset.to.lower().endswith(".tsv") else ",")
            data = await asyncio.to_thread(tables.to_csv, rows, dataset.columns, delimiter)
        else:
            data = await asyncio.to_thread(tables.to_lines, rows)
    return await save(Reference(path=dataset.to), data, attempt) | {"rows": total}


async def _read(dataset: Dataset, source: Reference, attempt: AttemptContext) -> Object:
    end = None if dataset.limit is None else dataset.offset + dataset.limit
    if source.model_fields_set == {"path"} and is_dataset_name(name := source.path or ""):
        attempt.doing = f"Reading the dataset {name}"
        rows, total = await dataset_appends.read(name, dataset.offset, end, attempt)
        return {"rows": _picked(rows, dataset.columns), "total": total}
    attempt.doing = f"Reading the rows of {source.path or source.name or 'an attachment'}"
    blob = await load(source, attempt)
    is_csv = _format(dataset, blob.name, blob.content_type) == "csv"
    text, window = blob.text(dataset.encoding), range(dataset.offset, len(blob.data) if end is None else end)
    if is_csv:
        found = tables.from_csv(text, blob.name, dataset.columns, dataset.delimiter)
    else:
        found = tables.from_lines(text, blob.name)
    with working(attempt):
        rows, total = await asyncio.to_thread(tables.page, found, window, blob.name, attempt.max_bytes)
    return {"rows": _picked(rows, dataset.columns), "total": total}


def _format(dataset: Dataset, name: str, content_type: str | None = None) -> TableFormat:
    by_type = table_format((content_type or "").partition(";")[0].replace("/", ".").replace("-", "."))
    if not (found := dataset.format or table_format(name) or by_type):
        raise invalid_input(
            f"The name {name!r} doesn't tell its format.",
            "End it in .csv, .tsv or .jsonl, or give `format: csv` or `format: jsonl`. "
            "A spreadsheet must be saved as CSV first.",
        )
    return found


def _picked(rows: list[Object], columns: list[str] | None) -> list[Object]:
    """Keep the named columns.

    A column that a row lacks is null, but a misspelt one must not quietly be null in all.
    """
    if not columns:
        return rows
    held = set[str]().union(*rows)
    # address2 is no misspelling of address1.
    others = {key.lower(): key for key in held.difference(columns) if not key[-1:].isdigit()}
    for column in columns:
        if column not in held and (close := get_close_matches(column.lower(), others, n=1, cutoff=0.85)):
            raise invalid_input(f"No row has the column {column!r} (did you mean {others[close[0]]!r}?).")
    return [{column: row.get(column) for column in columns} for row in rows]
