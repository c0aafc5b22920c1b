"""python -m tests.chaos [--runs N] [--large N] [--seed S] [--keep], or --recheck FOLDER"""

import argparse
import gc
import shutil
import sys
import tempfile
import time
from pathlib import Path

import uvloop

from tests.chaos.cases import write_cases
from tests.chaos.checks import CHECKS, figures, violations
from tests.chaos.evidence import Evidence
from tests.chaos.scenario import chaos

parser = argparse.ArgumentParser(
    prog="python -m tests.chaos", description="Check the guarantees under faults."
)
parser.add_argument("--runs", type=int, default=10_000)
parser.add_argument("--large", type=int, help="runs that are loops of 4,100 items; one in 2,000 by default")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--keep", action="store_true", help="keep the evidence even if every check holds")
parser.add_argument(
    "--recheck", type=Path, metavar="FOLDER", help="only check the evidence of an earlier run"
)
options = parser.parse_args()
folder = options.recheck or Path(tempfile.mkdtemp(prefix="catchflow-chaos-"))
began = time.monotonic()


def say(text):
    minutes, seconds = divmod(int(time.monotonic() - began), 60)
    line = f"{time.strftime('%H:%M:%S')} +{minutes}:{seconds:02} {text}"
    print(line, flush=True)
    with (folder / "report.txt").open("a") as report:
        print(line, file=report)


if options.recheck:
    evidence = Evidence.load(folder)
else:
    say(f"Seed {options.seed}. The evidence is in {folder}, and stays if a check fails.")
    # A collection that walked the whole ledger would hold up the mock's answers.
    gc.set_threshold(20_000, 20, 10**6)
    large = -(-options.runs // 2000) if options.large is None else options.large
    evidence = uvloop.run(chaos(folder, options.runs, large, options.seed, say=say))
for name, figure in figures(evidence).items():
    say(f"{name}: {figure}")
broken = violations(evidence)
for check in CHECKS:
    found = broken.get(check.__name__, [])
    say(f"{f'BROKEN {len(found)} times' if found else 'held'}: {check.__name__.replace('_', ' ')}")
    for line in found[:20]:
        say(f"    {line}")
if broken:
    write_cases(evidence, broken)
    say(f"Each of these runs has its timeline, log lines and histories in {folder / 'cases'}.")
elif not (options.keep or options.recheck):
    shutil.rmtree(folder)
sys.exit(bool(broken))
