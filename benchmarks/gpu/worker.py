"""The entry point of a stage's process. Its one argument is the scheduler's request as JSON."""

import faulthandler
import gc
import json
import os
import pkgutil
import signal
import sys
from unittest import SkipTest

from benchmarks.gpu.results import CheckResult


def run_stage(request: dict) -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # The scheduler sends it before it kills a stage that timed out.
    import torch

    from benchmarks.gpu.context import StageContext

    context = StageContext(torch.device(request["device"]), request["quick"], request["profile"])
    function = pkgutil.resolve_name(request["function"])
    gc.freeze()  # Each capture and warm-up collects garbage, which would otherwise traverse all of torch's objects.
    try:
        function(context, *request["arguments"])
    except SkipTest as reason:
        context.finish_check(CheckResult("all checks", "skipped", str(reason)))


if __name__ == "__main__":
    run_stage(json.loads(sys.argv[1]))
    sys.stdout.flush()
    os._exit(0)  # Other stages stay suspended until this process ends, and torch takes seconds to shut down.
