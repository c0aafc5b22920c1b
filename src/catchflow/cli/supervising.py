"""Several processes of one command. They stop together, so whatever restarts one process restarts them all."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from catchflow.cli.process import Process, log
from catchflow.language.errors import CatchflowError

_LAST_PORT = 65535
Command = Callable[[Process], None]


def supervise(process: Process, count: int, command: Command) -> int:
    """Run `command` in `count` processes until a signal, or until one ends. Return the exit code."""
    children = _children(process, count, command)
    is_stopping = False

    def pass_on(number: int, _: object = None) -> None:
        nonlocal is_stopping
        is_stopping |= number != signal.SIGHUP
        for child in children:
            if child.pid and child.exitcode is None:
                os.kill(child.pid, signal.SIGTERM if is_stopping else number)

    signal.signal(signal.SIGTERM, pass_on)
    # The children inherit this, and so outlive these two until they have handlers of their own.
    for number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    for child in children:
        child.start()
    for number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(number, pass_on)
    pids = ", ".join(str(child.pid) for child in children)
    log.info("Started %d processes: %s.", count, pids, extra={"event": "processes_started"})
    if is_stopping:
        pass_on(signal.SIGTERM)

    exit_code, running = 0, children.copy()
    while running:
        ended = wait([child.sentinel for child in running])
        for child in [child for child in running if child.sentinel in ended]:
            running.remove(child)
            child.join()
            # SIGTERM itself ends a child that is still starting, and so has nothing in flight.
            if not is_stopping or child.exitcode not in (0, -signal.SIGTERM):
                _report(child, bool(running))
                exit_code = exit_code or max(child.exitcode or 1, 1)
                pass_on(signal.SIGTERM)
    return exit_code


def _children(process: Process, count: int, command: Command) -> list[BaseProcess]:
    first = process.status_port
    if first and first + count - 1 > _LAST_PORT:
        raise CatchflowError(f"{count} processes need {count} ports from --status-port, up to {_LAST_PORT}.")
    # Temporal's core has threads, which a fork would lose.
    context = multiprocessing.get_context("spawn")
    return [
        context.Process(target=_child, args=(replace(process, status_port=first and first + number), command))
        for number in range(count)
    ]


def _child(process: Process, command: Command) -> None:
    threading.Thread(target=_stop_with_the_parent, daemon=True).start()
    process.carry_out(command)


def _stop_with_the_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)


def _report(child: BaseProcess, others_remain: bool) -> None:
    code = child.exitcode or 0
    how = f"was ended by signal {-code}" if code < 0 else f"exited with {code}"
    next_step = " The others are stopping." * others_remain
    log.error("Process %s %s.%s", child.pid, how, next_step, extra={"event": "process_lost"})
