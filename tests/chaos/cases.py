"""Writes out all that is known of each run that a broken check names."""

import re
from datetime import datetime

from google.protobuf.json_format import MessageToJson
from temporalio.api.history.v1 import History

_RUN = re.compile(r"\brun-\d+")
_CASES_PER_CHECK = 20


def write_cases(evidence, broken):
    """Fill `cases/RUN/` with a timeline, the workers' log lines, and the histories of the run's family."""
    names = {
        name
        for lines in broken.values()
        for name in list(dict.fromkeys(_RUN.findall(" ".join(lines))))[:_CASES_PER_CHECK]
    }
    logs = {name: [] for name in names}
    for file in evidence.folder.glob("worker-*.log"):
        for line in file.read_text(errors="replace").splitlines():
            for name in names.intersection(_RUN.findall(line)):
                logs[name].append(f"{file.name}: {line}\n")
    for name in names:
        folder = evidence.folder / "cases" / name
        folder.mkdir(parents=True, exist_ok=True)
        family = [run for id, run in evidence.executions.items() if name in _RUN.findall(id)]
        (folder / "timeline.txt").write_text(_timeline(evidence, name, family))
        (folder / "log.txt").write_text("".join(logs[name]))
        for file in (evidence.history_file(run.id) for run in family if run.span):
            (folder / f"{file.name}.json").write_text(MessageToJson(History.FromString(file.read_bytes())))


def _timeline(evidence, name, family):
    moments = []
    for run in (run for run in family if run.span):
        moments += [(run.span[0], f"{run.id} ({run.type}) starts")]
        moments += [(run.span[1], f"{run.id} is {run.status}: {run.result!r:.2000}")]
    for arrival in (arrival for arrival in evidence.requests if arrival.run == name):
        answer = "answered" if arrival.receipt in evidence.answered else "not answered"
        moments += [
            (arrival.at, f"{'refused' if arrival.receipt in evidence.refused else answer}: {arrival}")
        ]
    for strike in evidence.strikes:
        moments += [(strike.span[0], f"== {strike.fault}"), (strike.span[1], f"== {strike.fault}: over")]
    lines = [f"{datetime.fromtimestamp(at):%H:%M:%S.%f} {text}" for at, text in sorted(moments)]
    lines += [str(each) for each in (*evidence.resumes, *evidence.messages) if each.run == name]
    return "\n".join(lines) + "\n"
