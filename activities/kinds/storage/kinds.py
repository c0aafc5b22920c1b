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
    """Reads, writes, lists or deletes files in the object store."""

    knows_if_sent = True

    read: Stored | None = None
    as_: Literal["text", "json", "base64"] = Field("text", alias="as")
    encoding: Encoding = None
    write: FilePath | None = None
    list_: Templated[Annotated[Text, AfterValidator(_folder)]] | None = Field(None, alias="list")
    delete: FilePath | None = None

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
    """Keeps a download, or bytes of the flow's, with the run, and gives a reference to them."""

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
    """Appends rows to a dataset, reads the rows of a dataset or a file, or exports a dataset to a file."""

    knows_if_sent = True

    append: DatasetName | None = None
    rows: Templated[OneOrMany[Templated[Object]]] | None = None
    read: Stored | None = Field(None, description="A dataset's name, a file's path, or a reference.")
    offset: Templated[Annotated[StrictInt, Field(ge=0)]] = 0
    limit: Templated[Annotated[StrictInt, Field(ge=0)]] | None = None
    export: DatasetName | None = None
    to: FilePath | None = None
    columns: Templated[Annotated[list[Text], Field(min_length=1)]] | None = None
    format: TableFormat | None = Field(None, description="By default the file's ending tells.")
    delimiter: Annotated[str, Field(pattern=r'^[^"\r\n]$')] | None = None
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
