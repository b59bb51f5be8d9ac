"""The real `accelerate launch`, with several processes and machines."""

import signal
import subprocess
import sys
from importlib import import_module

import pytest
import torch

import toy_gan
from freq_styletransfer.cli import main
from freqkit.evaluation.result import Result
from freqkit.stylegan2.generator import StyleGAN2
from freqkit.stylegan2.shape import GeneratorShape
from runs import create_image, find_free_port, list_checkpoints, load_last_state, read_losses, wait_until, write_images

ACCELERATE = [sys.executable, "-m", "accelerate.commands.launch"]


def get_two_process_options():
    port = find_free_port()
    return ["--multi_gpu", "--num_processes", 2, "--main_process_ip", "127.0.0.1", "--main_process_port", port]


def start_launcher(*arguments, **options):
    return subprocess.Popen([*ACCELERATE, *map(str, arguments)], **options)


def assert_all_succeed(*processes):
    try:
        assert [process.wait(300) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.terminate()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("launch") / "data")


@pytest.fixture
def domains(tmp_path):
    """Write four domains, so that every micro-batch lacks some."""
    for seed, name in enumerate("abcd"):
        write_images(tmp_path / "domains" / name, count=3, seed=seed)
    return tmp_path / "domains"


@pytest.fixture
def generator(tmp_path):
    StyleGAN2(GeneratorShape(widths=(8, 8, 8), z_width=8, w_width=8)).save_pretrained(tmp_path / "generator")
    return tmp_path / "generator"


@pytest.fixture
def single_thread(monkeypatch):
    """Threads change the order of sums, and max pooling over the first, almost flat outputs magnifies that."""
    thread_count = torch.get_num_threads()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


# Each task's package, and the flags that make its smoke preset train on DATA.
TASKS = {
    "adain": ("freq_styletransfer", "--content DATA --style DATA"),
    "adain with soap": ("freq_styletransfer", "--content DATA --style DATA --optimizer.soap"),
    "stytr2": ("freq_styletransfer", "--content DATA --style DATA --preset stytr2-smoke"),
    "inversion": ("freq_inversion", "--generator GENERATOR"),
    "translation": ("freq_translation", "--data DOMAINS"),
    "diffusion": ("cwdiffusion", "--data DATA"),
    "stylegan2 and its encoder": ("freqencoder", "--data DATA"),
}


@pytest.fixture(params=["gan", *TASKS])
def task(request, data, single_thread):
    """Return the script to launch, and a function that trains in this process."""
    flags = ["--device", "cpu", "--precision", "fp32", "--batch_size", 4, "--micro_batch", 2, "--steps", 7]
    if request.param == "gan":
        flags += ["--data", data]
        return [toy_gan.__file__, *flags], lambda *extra_flags: toy_gan.main([*flags, *extra_flags])
    package, task_flags = TASKS[request.param]
    flags += [
        "--preset",
        "smoke",
        *(request.getfixturevalue(word.lower()) if word.isupper() else word for word in task_flags.split()),
    ]
    main = import_module(f"{package}.cli").main
    return ["-m", f"{package}.train", *flags], lambda *extra_flags: main(["train", *map(str, [*flags, *extra_flags])])


def assert_close_runs(first, second):
    torch.testing.assert_close(load_last_state(first), load_last_state(second), rtol=1e-3, atol=1e-5)
    for actual, expected in zip(read_losses(first), read_losses(second), strict=True):
        assert actual == pytest.approx(expected, rel=1e-4)


def test_two_processes_resume_and_match_one_that_accumulates(task, tmp_path):
    script, train_in_process = task
    train_in_process("--out", tmp_path / "one")
    train_in_process("--out", tmp_path / "two", "--max_time", 0)
    assert_all_succeed(start_launcher(*get_two_process_options(), *script, "--out", tmp_path / "two", "--steps", 6))
    train_in_process("--out", tmp_path / "two")
    assert_close_runs(tmp_path / "two", tmp_path / "one")


@pytest.mark.parametrize("task", ["gan", "adain"], indirect=True)
def test_two_machines_match_one_process_that_accumulates(task, tmp_path):
    script, train_in_process = task
    train_in_process("--out", tmp_path / "one")
    cluster = [*get_two_process_options(), "--num_machines", 2]
    assert_all_succeed(
        *(start_launcher(*cluster, "--machine_rank", rank, *script, "--out", tmp_path / "two") for rank in (0, 1))
    )
    assert_close_runs(tmp_path / "two", tmp_path / "one")


def test_machines_with_different_run_directories_are_rejected(data, tmp_path):
    flags = ["--device", "cpu", "--data", data]
    toy_gan.main([*flags, "--out", tmp_path / "0/run", "--steps", 2])
    (tmp_path / "1").mkdir()
    cluster, script = [*get_two_process_options(), "--num_machines", 2], [toy_gan.__file__, *flags, "--out", "run"]
    machines = [
        start_launcher(*cluster, "--machine_rank", rank, *script, cwd=tmp_path / str(rank), stderr=subprocess.PIPE)
        for rank in (0, 1)
    ]
    assert all(b"must see the same directory" in machine.communicate(timeout=300)[1] for machine in machines)


@pytest.mark.parametrize("get_options", [list, get_two_process_options], ids=["one process", "two processes"])
def test_sigterm_to_the_launcher_saves(data, tmp_path, get_options):
    flags = ["--data", data, "--out", tmp_path, "--steps", 10**6, "--save_every", 10**6, "--workers", 1]
    with start_launcher(*get_options(), toy_gan.__file__, "--device", "cpu", *flags) as process:
        try:
            wait_until((tmp_path / "metrics.jsonl").exists, process)
        finally:
            process.send_signal(signal.SIGTERM)
    (checkpoint,) = list_checkpoints(tmp_path)
    assert checkpoint.name == f"step-{read_losses(tmp_path)[-1]['step']:09}.safetensors"
    assert (tmp_path / "model/model.safetensors").exists()


def test_two_process_evaluation_equals_single_process_evaluation(data, tmp_path):
    flags = ["--content", data, "--style", data, "--contents", 3, "--styles", 3, "--size", 32, "--device", "cpu"]
    flags += ["--style_encoder", "tiny"]
    main(["evaluate", *map(str, flags), "--out", str(tmp_path / "one.json")])
    assert_all_succeed(
        start_launcher(
            *get_two_process_options(), "-m", "freq_styletransfer", "evaluate", *flags, "--out", tmp_path / "two.json"
        )
    )
    expected, actual = (Result.load(tmp_path / f"{name}.json") for name in ("one", "two"))
    for name in ("ssim", "psnr", "style_distance"):
        assert actual.scores[name].samples == pytest.approx(expected.scores[name].samples, rel=1e-3)


@pytest.mark.parametrize("corrupt_index", [0, 1])
def test_a_corrupt_file_on_one_rank_loses_no_output_of_the_other(tmp_path, corrupt_index):
    (tmp_path / "in").mkdir()
    for index in range(4):  # The process with the bad file finishes much earlier.
        create_image(*[32 if index % 2 == corrupt_index else 700] * 2, index).save(tmp_path / "in" / f"{index}.png")
    (tmp_path / "in" / f"{corrupt_index}.png").write_text("hello")
    flags = ["in", "--style", f"in/{corrupt_index + 2}.png", "--out", "out", "--device", "cpu"]
    launcher = start_launcher(
        *get_two_process_options(), "-m", "freq_styletransfer", "stylize", *flags, cwd=tmp_path, stderr=subprocess.PIPE
    )
    assert b"1 of 4 files failed" in launcher.communicate(timeout=300)[1] and launcher.returncode
    assert len(list((tmp_path / "out").iterdir())) == 3
