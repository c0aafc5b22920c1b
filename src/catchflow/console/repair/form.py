"""The fields with which a resume or a replay is corrected. A refused form comes back with all that was typed."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from catchflow.client.recovery.corrections import corrections_of
from catchflow.console.site.pages import as_json
from catchflow.engine.start import Corrections
from catchflow.language.errors import StepError
from catchflow.language.masking.redaction import REDACTED
from catchflow.language.schemas import refusal
from catchflow.language.values import Json, Object, ReadOnlyObject, parse_json

_MAX_ROWS = 50


@dataclass
class StepRow:
    """A row of the form: a step, and whether to skip it or give it an output."""

    step: str = ""
    # "skip", "output", or empty to leave the step as it is.
    action: str = ""
    output: str = ""
    mistake: str = ""


@dataclass
class RepairForm:
    """What a repair form holds, with any mistakes that were found in it."""

    step: str = ""
    # As JSON. None if the form has no such field.
    input: str | None = None
    comment: str = ""
    rows: list[StepRow] = field(default_factory=list)
    # Why nothing was started, and the part of that which is about the input.
    refusal: str = ""
    input_mistake: str = ""

    @classmethod
    def offered(
        cls, about: ReadOnlyObject, failed_at: str | None, steps: Iterable[ReadOnlyObject] = ()
    ) -> "RepairForm":
        """A new form for a run or a dead letter, with a row for each step that its advice names, or else for
        the failed one.
        """
        outputs = {step["path"]: step["output"] for step in steps if isinstance(step["output"], dict | list)}
        rows = [
            StepRow(
                path,
                output=shown if path in outputs and REDACTED not in (shown := as_json(outputs[path])) else "",
            )
            for path in (advice["output"] for advice in about.get("advice", ()) if "output" in advice)
        ]
        is_named = not failed_at or any(row.step == failed_at for row in rows)
        return cls(rows=rows if is_named else [*rows, StepRow(failed_at or "")])

    @classmethod
    def typed(cls, typed: Mapping[str, str]) -> "RepairForm":
        """The form as it was sent."""
        rows = (
            StepRow(*(typed.get(f"{name}.{number}", "").strip() for name in ("step", "action", "output")))
            for number in range(_MAX_ROWS)
        )
        step, comment = typed.get("step", "").strip(), typed.get("comment", "")
        return cls(step, typed.get("input"), comment, [row for row in rows if row != StepRow()])

    def corrections(self) -> Corrections:
        """The corrections that the form asks for.

        Raises StepError, whose body names each field that can't be read.
        """
        findings: list[Object] = []

        def read(field: str, text: str) -> Json:
            try:
                return parse_json(text)
            except ValueError as error:
                findings.append({"field": field, "message": f"wanted JSON ({error})"})
                return None

        input = read("input", self.input) if self.input and self.input.strip() else None
        outputs = {r.step: read(f"output {r.step}", r.output) for r in self.rows if r.action == "output"}
        if findings:
            raise refusal("Invalid correction", findings)
        return corrections_of(input, [row.step for row in self.rows if row.action == "skip"], outputs)

    def refuse(self, error: Exception) -> None:
        """Put each finding beside its field."""
        self.refusal = str(error)
        for found in (error.error["body"] or []) if isinstance(error, StepError) else []:
            name, message = found["field"], f"{found['field']}: {found['message']}"
            if row := next((row for row in self.rows if row.action and _is_about(name, row)), None):
                row.mistake = row.mistake or message
            else:
                self.input_mistake = self.input_mistake or message


def _is_about(name: str, row: StepRow) -> bool:
    """Whether a finding is about a row.

    A finding names the correction, or the part of the step's output that a later step would miss.
    """
    return name == f"{row.action} {row.step}" or re.split(r"[.\[]", name)[0] == row.step.rpartition("/")[2]
