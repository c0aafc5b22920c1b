"""python -m tests.properties.fuzz COUNT [--seed S] [--target NAME]"""

import argparse
import logging
import multiprocessing
import random
import resource
import signal
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

from tests.properties.fuzz_targets import TARGETS

_MEMORY_BYTES = 2 * 2**30
_HANG_CPU_SECONDS = 10
# For an input that blocks, and so uses no CPU.
_HANG_SECONDS = 120


def _try_each(target, numbers, seed, folder, cpu_seconds, pipe):
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    # Some libraries log each input that they refuse.
    logging.disable(logging.ERROR)
    for number in numbers:
        # These signals have no handler, so they end the process even while it is inside a library.
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        signal.alarm(_HANG_SECONDS)
        trial = target(random.Random(f"{seed} {number}"), Path(folder))
        given = f"{next(trial)!r:.2000}"
        pipe.send((number, given, None))
        try:
            with warnings.catch_warnings(record=True, action="always") as warned:
                next(trial, None)
            assert not warned, warned[0].message
        except Exception as error:
            pipe.send((number, given, f"{error!r:.300}"))


def faults(target, count, seed="", cpu_seconds=_HANG_CPU_SECONDS):
    """Yield one input for each kind of exception or warning, and each that hangs or ends its process."""
    context, start, kinds = multiprocessing.get_context("spawn"), 0, set()
    while start < count:
        ours, theirs = context.Pipe(duplex=False)
        number, given = start, "an input that was not yet made"
        with tempfile.TemporaryDirectory() as folder, ours:
            args = (target, range(start, count), seed, folder, cpu_seconds, theirs)
            child = context.Process(target=_try_each, args=args, daemon=True)
            with theirs:
                child.start()
            with suppress(EOFError):
                while True:
                    number, given, error = ours.recv()
                    if error and error[:70] not in kinds:
                        kinds.add(error[:70])
                        yield f"number {number}: {error} for {given}"
            child.join()
        if child.exitcode:
            has_hung = -child.exitcode in (signal.SIGPROF, signal.SIGALRM)
            yield f"number {number}: {'hangs' if has_hung else f'exit code {child.exitcode}'} for {given}"
        start = number + 1


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.properties.fuzz")
    parser.add_argument("count", type=int, help="inputs per target")
    parser.add_argument("--seed", default="")
    parser.add_argument("--target", choices=TARGETS, action="append", help="all by default")
    options, found = parser.parse_args(), 0
    for name in options.target or TARGETS:
        print(f"{name}: {options.count} inputs", flush=True)
        for fault in faults(TARGETS[name], options.count, options.seed):
            print(f"    {fault}", flush=True)
            found += 1
    print(f"{found} faults")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
