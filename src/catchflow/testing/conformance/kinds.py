"""What is asked of step kinds and trigger kinds alike."""

import ast
import inspect
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar

import pytest
from anyio.from_thread import start_blocking_portal

from catchflow.language.errors import CODES, FATAL_CODES, Error
from catchflow.language.models.fields import Model
from catchflow.language.schemas import mismatches
from catchflow.language.values import to_json
from catchflow.testing.conformance.samples import Bench, Sample
from catchflow.testing.running import rehearsal

# Loads the kinds as a command does, and prints the packages that came with them.
_LIBRARIES = """
import sys, catchflow.kinds
before = set(sys.modules)
__import__(sys.argv[1])
print(*{name.partition(".")[0] for name in sys.modules.keys() - before})
"""


class KindTests:
    """The tests that step kinds and trigger kinds share.

    A subclass names its `kind`, and has a fixture `sample` that gives a Sample.
    """

    kind: ClassVar[str]
    _installed: ClassVar[Mapping[str, type[Model]]]

    @pytest.fixture(scope="class")
    @classmethod
    def bench(cls, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Bench]:
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(rehearsal()) as runner:
            yield Bench(portal, runner.client, tmp_path_factory.mktemp("project"))

    @property
    def _model(self) -> type[Model]:
        assert self.kind in self._installed, f"no installed package has a usable kind {self.kind!r}"
        return self._installed[self.kind]

    def test_its_json_schema_describes_it_and_refuses_unknown_keys(self, sample: Sample) -> None:
        schema, fields = self._model.model_json_schema(), sample.at(sample.server)[0]
        assert self._model.__doc__, "editors show the class's docstring"
        assert mismatches(fields, schema, self.kind) == []
        assert mismatches(fields | {"no_such_key": 1}, schema, self.kind) != []

    def test_loading_it_imports_no_library(self) -> None:
        module = self._model.__module__
        found = subprocess.check_output([sys.executable, "-c", _LIBRARIES, module], text=True).split()
        libraries = set(found) - sys.stdlib_module_names - {"catchflow", "pydantic", module.partition(".")[0]}
        assert not libraries, "every command would wait for these; import them where they are used"

    def test_another_package_imports_only_the_public_contract(self) -> None:
        package = sys.modules[self._model.__module__.partition(".")[0]]
        file = Path(inspect.getfile(package))
        files = file.parent.rglob("*.py") if file.name == "__init__.py" else [file]
        own = () if package.__name__ == "catchflow" else files
        used = {name for file in own for name in _imports(file) if name.partition(".")[0] == "catchflow"}
        assert not {name for name in used if name.split(".")[1:2] not in (["kinds"], ["testing"])}

    def _check_error(self, error: Error | None, codes: tuple[str, ...] | None = ()) -> Error:
        """Check that a failure is one that rules can name and handle."""
        assert error, "it should have failed"
        assert error["code"] not in FATAL_CODES, error["stack_trace"] or error["message"]
        assert codes is None or error["code"] in {*CODES, *codes}, "list the code under `error_codes`"
        return error

    def _check_hidden(self, sample: Sample, shown: object) -> None:
        text = to_json(shown).decode()
        assert [credential for credential in sample.credentials if credential in text] == []


def _imports(file: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
