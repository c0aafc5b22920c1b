"""Follows a page of the manual as its reader would: types its commands, and compares what they print."""

import os
import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
_RANDOM_ID = r"(?<=-)[0-9a-f]{10,12}\b"
_DURATION = r"(?:(?<=done in )|(?<=completed in )|(?<=failed in )|(?<= \())\d[\d.]*m?s"
_TIME = r"\d{4}-\d\d-\d\dT[\d:.]+Z"
# One within a single second is printed as "at TIME".
_SPAN = rf"from {_TIME} to {_TIME}"
_VARYING = re.compile(
    rf"(?P<gap>^\.\.\.\n)|(?P<id>{_RANDOM_ID})|(?P<span>{_SPAN})|{_DURATION}|{_TIME}", re.MULTILINE
)
# Only a step that is slow to answer gets this line.
_STARTED = re.compile(r"^  · .*: started\n", re.MULTILINE)


def blocks(text):
    """The language and the code of each fenced block."""
    return _FENCED.findall(text)


def commands(console):
    """Each command of a `console` block, with the output that is shown under it."""
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", console, re.MULTILINE)


class Reader:
    """Works in the folder of `flows`. `swaps` replaces text in the page, such as an address with a mock's."""

    def __init__(self, flows, page, swaps=None):
        self.flows, self.text = flows, (DOCS / page).read_text()
        for shown, real in (swaps or {}).items():
            self.text = self.text.replace(shown, real)
        self._real_ids = {}

    def line(self, holding):
        """The one line of a code block that holds this text."""
        (found,) = [line for _, code in blocks(self.text) for line in code.splitlines() if holding in line]
        return found

    def type(self, command):
        """Run a shell command, with the ids that this reader got in place of the page's."""
        command = re.sub(_RANDOM_ID, lambda shown: self._real_ids.get(shown[0], shown[0]), command)
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        return subprocess.run(
            command,
            shell=True,
            cwd=self.flows.folder,
            env=self.flows.environment(PATH=path, PYTHONUNBUFFERED="1"),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def expect(self, printed, shown):
        """`printed` is what the page shows, but for ids, times and the lines that `...` stands for."""
        pattern, position, new_ids = "", 0, set()
        for varying in _VARYING.finditer(shown):
            pattern += re.escape(shown[position : varying.start()])
            position, id = varying.end(), varying["id"]
            if varying["span"]:
                pattern += f"(?:{_SPAN}|at {_TIME})"
            elif id is None:
                pattern += r"(?:.*\n)*?" if varying["gap"] else r"\d[\w.: -]*?"
            elif id in self._real_ids:
                pattern += self._real_ids[id]
            else:
                pattern += f"(?P=_{id})" if id in new_ids else f"(?P<_{id}>[0-9a-f]+)"
                new_ids.add(id)
        match = re.fullmatch(pattern + re.escape(shown[position:]), _STARTED.sub("", printed))
        assert match, f"The page shows:\n{shown}\nThe reader sees:\n{printed}"
        self._real_ids |= {id: match[f"_{id}"] for id in new_ids}
