"""The steps that use the object store: `file`, `attachment` and `dataset`."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StrictInt, model_validator

from catchflow.language.kinds.content import BODIES, Content, FilePath, Stored, inside_store
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.kinds.contract import Effect, LoadContext, StepKind
from catchflow.language.models.fields import Name, OneOrMany, Templated, Text
from catchflow.language.values import Json, Object

TableFormat = Literal["csv", "jsonl"]
_TABLE_ENDINGS: dict[str, TableFormat] = {"csv": "csv", "tsv": "csv", "jsonl": "jsonl", "ndjson": "jsonl"}


def table_format(name: str) -> TableFormat | None:
    return _TABLE_ENDINGS.get(name.rpartition(".")[2].lower()) if "." in name else None


def is_dataset_name(name: str) -> bool:
    """Whether it names a dataset. With a dot or a slash it is a file's path."""
    return 0 < len(name) <= 100 and name.isascii() and name.replace("-", "a").replace("_", "a").isalnum()


def _dataset_name(name: str) -> str:
    if not is_dataset_name(name):
        hint = ". To get a file, `export` the dataset" * bool(table_format(name))
        raise ValueError(f"wanted a name of up to 100 letters, digits, '-' and '_'; found {name!r:.60}{hint}")
    return name


def _folder(path: str) -> str:
    return "" if path in ("", ".", "/") else inside_store(path.removesuffix("/"))


DatasetName = Templated[Annotated[Text, AfterValidator(_dataset_name)]]
Encoding = Annotated[str | None, Field(description="Of text that is not UTF-8, such as windows-1252.")]


class File(Content):
    """Reads, writes, lists or deletes files in the object store.

    Paths are relative, with no `.`, `..` or empty part, and have 800 bytes at most, 240 in one part. A step
    that would write `secrets.NAME` to the store is refused.
    """

    knows_if_sent = True

    read: Stored | None = Field(None, description="A path or a reference. The output is the content.")
    as_: Literal["text", "json", "base64"] = Field("text", alias="as")
    encoding: Encoding = None
    write: FilePath | None = Field(
        None,
        description="A path. The file is replaced in one move, under files/ in the store. The output is a "
        "reference.",
    )
    list_: Templated[Annotated[Text, AfterValidator(_folder)]] | None = Field(
        None,
        alias="list",
        description='A folder, or "" for all. The output is a reference with `modified` for each file below it, '
        "at any depth, by path.",
    )
    delete: FilePath | None = Field(
        None, description="A path. The output is {path}, whether or not the file was there."
    )

    @model_validator(mode="after")
    def _one_operation(self) -> Self:
        self.exactly_one("read", "write", "list", "delete")
        self.only_with("read", "as", "encoding")
        self.check_body("write")
        return self

    def effect(self, project: LoadContext) -> Effect:
        return "idempotent" if self.given("write", "delete") else "read"

    async def perform(self, attempt: AttemptContext) -> Json:
        from catchflow.activities.kinds.storage.file import perform

        return await perform(self, attempt)


class Attachment(Content):
    """Stores a download with the run, and gives a reference.

    It also takes bytes from the flow. They are kept byte for byte, until `catchflow gc` finds the run gone.
    """

    schemes = ("http", "https")
    knows_if_sent = True

    url: str = ""
    connection: Name | None = None
    query: Templated[dict[str, Json]] = {}
    headers: Templated[dict[str, Text | None]] = {}
    name: Text | None = Field(None, description="By default the server's name for it, or the URL's end.")
    content_type: str | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.url or self.connection) == bool(self.given(*BODIES)):
            raise ValueError(f"give either a url or connection, or one of {', '.join(BODIES)}")
        if self.given(*BODIES):
            self.need_body()
            self.only_with("url", "query", "headers")
        return self

    def effect(self, project: LoadContext) -> Effect:
        """What it stores is named by its content, and goes with the run."""
        return "read"

    async def perform(self, attempt: AttemptContext) -> Json:
        from catchflow.activities.kinds.storage.attachment import perform

        return await perform(self, attempt)


class Dataset(StepKind):
    """Appends, reads or exports rows.

    Each append is one object under datasets/NAME/ in the store, so any number of runs can append at once.
    Rows come back in the order of their appends, by the workers' clocks. A read fetches the start of every
    append, so prefer few large ones. A read or an export handles 100 MiB at most; beyond that, page with
    `offset` and `limit` once the appends have ended. To drop a dataset, delete its folder.

    In a CSV file every cell is text. A byte order mark, line endings, empty rows and spaces outside quotes
    are ignored, and a title above the header is skipped if an empty line follows it. Too many or too few
    cells, broken quotes, and a repeated column or header are a `parse_error`, with the line. A full row of
    totals or units is a row like any other.
    """

    knows_if_sent = True

    append: DatasetName | None = Field(
        None,
        description="A dataset's name. The first append creates it, even with no rows. The output is {appended}.",
    )
    rows: Templated[OneOrMany[Templated[Object]]] | None = Field(
        None, description="One mapping or a list of them. Values keep their JSON types."
    )
    read: Stored | None = Field(
        None,
        description="A dataset's name, a file's path (with a dot or a slash in it), or a reference. The output is "
        "{rows, total}. A dataset with no append yet is `not_found`.",
    )
    offset: Templated[Annotated[StrictInt, Field(ge=0)]] = 0
    limit: Templated[Annotated[StrictInt, Field(ge=0)]] | None = None
    export: DatasetName | None = Field(
        None,
        description="A dataset's name. The output is a reference with the count of `rows`. CSV is UTF-8 with a "
        "byte order mark, with text in quotes and lists and mappings as JSON. Text that a spreadsheet "
        "would run as a formula, such as =A1, gets an apostrophe before it, which `read` takes off. A "
        "spreadsheet may still show 007 as 7, unless that column is imported as text.",
    )
    to: FilePath | None = Field(
        None, description="The file to export to, ending in .csv, .tsv, .jsonl or .ndjson."
    )
    columns: Templated[Annotated[list[Text], Field(min_length=1)]] | None = Field(
        None,
        description="Only these. A field that a row lacks is null, but a misspelling is refused. In a file, the "
        "header is looked for in the first 50 rows, in any order and letter case; a column spelt "
        "exactly as you give it wins.",
    )
    format: TableFormat | None = Field(None, description="By default the file's ending tells.")
    delimiter: Annotated[str, Field(pattern=r'^[^"\r\n]$')] | None = Field(
        None,
        description="By default a comma, semicolon, tab or bar is detected, as is a `sep=;` line. Give it if two "
        "fit equally.",
    )
    encoding: Encoding = None

    @model_validator(mode="after")
    def _one_operation(self) -> Self:
        self.exactly_one("append", "read", "export")
        self.only_with("read", "offset", "limit", "encoding")
        for operation, field in (("append", "rows"), ("export", "to")):
            self.only_with(operation, field)
            if self.given(operation) and getattr(self, field) is None:
                raise ValueError(f"`{operation}` needs `{field}`")
        if self.append and (given := self.given("columns", "format", "delimiter")):
            raise ValueError(f"`{given[0]}` goes with `read` or `export`")
        return self

    def effect(self, project: LoadContext) -> Effect:
        return "read" if self.given("read") else "idempotent"

    async def perform(self, attempt: AttemptContext) -> Json:
        from catchflow.activities.kinds.storage.dataset import perform

        return await perform(self, attempt)
