"""The distributed context. Run as a script, this file is a user's own torch.distributed program."""

import os
import subprocess
import sys
from unittest.mock import Mock, patch

import pytest
import torch
import torch.distributed as dist

from freqkit.errors import UserError
from freqkit.runtime import devices, distributed, get_distributed_context, get_rank_shard, is_main_process
from runs import run_in_two_processes


def test_the_rank_is_available_without_torch_or_accelerate():
    code = (
        "import sys; from freqkit.runtime import get_rank_shard, is_main_process;"
        "print(get_rank_shard('abcde'), is_main_process(), {'torch', 'accelerate'} & sys.modules.keys())"
    )
    environment = os.environ | {"RANK": "1", "WORLD_SIZE": "2", "PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "bd False set()\n"


def test_a_rank_variable_without_a_world_size_is_ignored(monkeypatch):
    monkeypatch.setenv("RANK", "3")
    assert is_main_process() and get_rank_shard("abcde") == "abcde"


def test_more_processes_than_gpus_are_rejected(monkeypatch):
    monkeypatch.setattr(devices, "resolve_process_device", lambda _: torch.device("cuda", 0))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with patch.dict(os.environ, LOCAL_RANK="1", LOCAL_WORLD_SIZE="2"), pytest.raises(UserError, match=r"1 GPU.* for 2"):
        distributed.initialize_distributed("cuda")


@pytest.mark.parametrize("failure", ["none", "handled", "uncaught"])
def test_a_failed_process_does_not_wait_for_the_others_at_exit(monkeypatch, failure):
    """Gloo's `destroy_process_group` returns at once, so the test checks for the call, which blocks under NCCL."""
    monkeypatch.setattr(get_distributed_context(), "_has_failed", False)
    monkeypatch.setattr(distributed, "EXIT_DELAY_SECONDS", 0)
    monkeypatch.delattr(sys, "last_exc", raising=False)
    if failure == "handled":
        distributed.record_failure()
    elif failure == "uncaught":
        monkeypatch.setattr(sys, "last_exc", ValueError(), raising=False)
    get_distributed_context()._destroy_process_group(state := Mock())
    assert state.destroy_process_group.called == (failure == "none")


def test_bytes_are_exchanged_in_a_group_that_the_host_program_creates_later(tmp_path):
    run_in_two_processes(__file__, tmp_path)
    assert [(tmp_path / str(rank)).read_text() for rank in (0, 1)] == [
        "(0, 1) (0, 2) [] [b'1']",
        "(0, 1) (1, 2) [b'a', b'b\\x00 '] [b'0']",
    ]


if __name__ == "__main__":
    from pathlib import Path

    rank, world_size = int(os.environ.pop("RANK")), int(os.environ.pop("WORLD_SIZE"))
    context = get_distributed_context()
    results = [context.join_cpu_group()]
    dist.init_process_group("gloo", rank=rank, world_size=world_size)
    results.append(context.join_cpu_group())
    results.append(list(context.exchange_bytes([] if rank else [b"a", b"b\0 "])))
    results.append(list(context.exchange_bytes([b"%d" % rank])))
    Path(sys.argv[1], str(rank)).write_text(" ".join(map(str, results)))
    dist.barrier()
    os._exit(0)  # Gloo's threads can abort an interpreter that is shutting down.
