"""Stages of `python -m benchmarks gpu` with injected faults."""

import os
import signal
import time


def raise_error():
    raise ValueError(f"injected in {__file__}")


def crash_between_checks(context):
    context.run_check("before", lambda: "error 0")
    context.run_check("exception", raise_error)
    context.run_check("crash", os.kill, os.getpid(), signal.SIGKILL)
    context.run_check("after", lambda: "error 0")


def hang(context):
    context.run_check("hang", time.sleep, 10**6)


def write_heartbeats(context):
    while not (context.directory.parent / "measured").exists():
        with (context.directory.parent / "heartbeats").open("a") as file:
            file.write(".")
        time.sleep(0.01)
    context.run_check("resumed", lambda: None)


def measure_exclusively(context):
    heartbeats = context.directory.parent / "heartbeats"
    while not heartbeats.exists():
        time.sleep(0.01)
    context.wait_for_exclusive_access()
    size_before = heartbeats.stat().st_size
    time.sleep(0.3)
    context.run_check("exclusive", lambda: f"{heartbeats.stat().st_size - size_before} heartbeats")
    (context.directory.parent / "measured").touch()
