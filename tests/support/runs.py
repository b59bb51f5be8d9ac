"""Generates training images, starts processes, and reads run directories."""

import json
import os
import socket
import subprocess
import sys
import time
from copy import deepcopy

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

TIMEOUT_SECONDS = 300


def create_image(width, height, seed=0, tint=(1.0, 1.0, 1.0)):
    low_resolution = np.random.default_rng(seed).random((5, 5, 3)) * tint * 255
    return Image.fromarray(low_resolution.astype(np.uint8)).resize((width, height), Image.Resampling.BICUBIC)


def write_images(directory, count=10, side_length=40, seed=0, **options):
    directory.mkdir(parents=True)
    for index in range(count):
        create_image(side_length + index, side_length, (seed, index), **options).save(directory / f"{index}.png")
    return str(directory)


def write_mixed_modes(directory, subdirectory="", side_length=40, seed=0):
    """Write an RGB, a grey and an RGBA image to mixed/, and their RGB equivalents to plain/."""
    rgb, grey, transparent = (create_image(side_length + index, side_length, (seed, index)) for index in range(3))
    grey, on_white, transparent = grey.convert("L"), transparent.copy(), transparent.convert("RGBA")
    corner = (0, 0, side_length // 2, side_length // 2)
    transparent.paste((0, 0, 0, 0), corner)
    on_white.paste("white", corner)
    images_by_directory = {"mixed": [rgb, grey, transparent], "plain": [rgb, grey.convert("RGB"), on_white]}
    for name, images in images_by_directory.items():
        (directory / name / subdirectory).mkdir(parents=True)
        for index, image in enumerate(images):
            image.save(directory / name / subdirectory / f"{index}.png")
    return list(images_by_directory)


def assert_same_images(first, second):
    actual, expected = (
        {path.name: Image.open(path).tobytes() for path in directory.glob("*.png")} for directory in (first, second)
    )
    assert actual and actual == expected


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_in_two_processes(script, *arguments):
    """Run `script` as ranks 0 and 1 of a local process group, and assert that both exit with 0."""
    environment = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(find_free_port()),
        "OMP_NUM_THREADS": "1",
    }
    environment |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, script, *arguments]
    workers = [subprocess.Popen(command, env=environment | {"RANK": rank, "LOCAL_RANK": rank}) for rank in "01"]
    try:
        assert [worker.wait(TIMEOUT_SECONDS) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()


def list_checkpoints(run):
    return sorted(run.glob("checkpoints/step-*"))


def load_last_state(run):
    return load_file(list_checkpoints(run)[-1])


def read_losses(run):
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [{name: value for name, value in row.items() if name != "seconds"} for row in rows]


def assert_same_run(first, second):
    assert list_checkpoints(first)[-1].name == list_checkpoints(second)[-1].name
    torch.testing.assert_close(load_last_state(first), load_last_state(second), rtol=0, atol=0)
    assert (first / "model/model.safetensors").read_bytes() == (second / "model/model.safetensors").read_bytes()
    assert read_losses(first) == read_losses(second)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def wait_until(condition, process, poll_interval=0.02):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert process.poll() is None, "the process exited before the condition held"
        assert time.monotonic() < deadline, f"the condition did not hold within {TIMEOUT_SECONDS} s"
        time.sleep(poll_interval)


def assert_compiles_fullgraph(phase, batch, network, tolerance=1e-3):
    """Assert that `phase` compiles into one graph, with the same losses and gradients as in eager mode."""
    initial_state = deepcopy(network.state_dict())

    def compute_losses_and_gradient(function):
        network.load_state_dict(initial_state)  # A phase may update running statistics.
        terms = function(batch)
        parameters = [p for p in network.parameters() if p.requires_grad]
        gradients = torch.autograd.grad(sum(terms.values()), parameters, materialize_grads=True)
        return terms, torch.cat([gradient.flatten() for gradient in gradients])

    torch.compiler.reset()
    terms, gradient = compute_losses_and_gradient(phase)
    traced_terms, traced_gradient = compute_losses_and_gradient(
        torch.compile(phase, fullgraph=True, backend="aot_eager")
    )
    torch.testing.assert_close(traced_terms, terms, rtol=tolerance, atol=1e-6)
    assert (traced_gradient - gradient).norm() < tolerance * gradient.norm()
