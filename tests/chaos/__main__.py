"""python -m tests.chaos [--runs N] [--large N] [--seed S]"""

import argparse
import asyncio
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.chaos.checks import CHECKS, figures, violations
from tests.chaos.scenario import chaos

parser = argparse.ArgumentParser(
    prog="python -m tests.chaos", description="Check the guarantees under faults."
)
parser.add_argument("--runs", type=int, default=2000)
parser.add_argument("--large", type=int, help="runs that are loops of 4,100 items; one in 250 by default")
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_args()
folder = Path(tempfile.mkdtemp(prefix="catchflow-chaos-"))
print(f"Seed {options.seed}. The logs and Temporal's database are in {folder}, and stay if a check fails.")
large = -(-options.runs // 250) if options.large is None else options.large
evidence = asyncio.run(chaos(folder, options.runs, large, options.seed, say=partial(print, flush=True)))
for name, figure in figures(evidence).items():
    print(f"{name}: {figure}")
broken = violations(evidence)
for check in CHECKS:
    found = broken.get(check.__name__, [])
    print(f"{f'BROKEN {len(found)} times' if found else 'held'}: {check.__name__.replace('_', ' ')}")
    for line in found[:10]:
        print(f"    {line}")
if not broken:
    shutil.rmtree(folder)
sys.exit(bool(broken))
