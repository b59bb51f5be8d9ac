"""Each inference command's replayed graphs against eager calls, on inputs that change with every call."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor, nn

import cwdiffusion
import freq_styletransfer
import freq_translation
from benchmarks import adain, diffusion, stargan
from benchmarks.gpu.context import StageContext, compute_relative_error, require_replays
from benchmarks.models import compute_psnr
from freq_inversion import SEARCHES, Inverter
from freq_styletransfer.networks.adain import list_convolutions
from freqencoder import PRESETS, GuidedGenerator
from freqencoder.config import Architecture
from freqkit.models import Model
from freqkit.runtime import MIN_CAPTURE_REPEATS, WARM_UP_CALLS, resolve_runtime

CPU = torch.device("cpu")
# Each of two input shapes is warmed up, captured, and then replayed with new inputs.
CALL_COUNT = 2 * (WARM_UP_CALLS + 3)
QUICK_CPU_CALL_COUNT = 2 * WARM_UP_CALLS + 1
TOLERANCES = {"fp32": 2e-3, "bf16": 2e-2}
MIN_FLOAT32_PSNR = 40


def create_images(index: int, seed_offset: int = 0) -> Tensor:
    """Return a batch whose values depend on `index`, and whose size alternates with it."""
    generator = torch.Generator().manual_seed(index + seed_offset)
    coarse = torch.rand(1 + index % 2, 3, 6, 8, generator=generator)
    return nn.functional.interpolate(coarse, (40, 56), mode="bilinear")


def create_stytr2() -> Model:
    model = freq_styletransfer.StyTr2(freq_styletransfer.PRESETS["stytr2-smoke"].transformer)
    for convolution in list_convolutions(model.decoder):
        nn.init.kaiming_normal_(convolution.weight)
    model.decoder[-1].weight.detach().mul_(0.15)
    model.decoder[-1].bias.detach().fill_(0.5)
    return model


def create_guided_generator() -> GuidedGenerator:
    config = PRESETS["smoke"]
    model = GuidedGenerator(Architecture(config.gan.generator_shape(config.size), config.encoder_shape))
    nn.init.normal_(model.encoder.out.weight, std=0.1)
    for layer in model.generator.to_rgbs:
        layer.weight.detach().mul_(0.2)
    return model


def create_stargan() -> Model:
    return stargan.create_networks(freq_translation.PRESETS["smoke"], None, CPU).model


def run_stylize(model: Model, index: int) -> Tensor:
    return model.stylize(create_images(index), create_images(index, 100), alpha=0.9 - 0.03 * index)


def run_sample(model: Model, index: int) -> Tensor:
    return model.sample(1 + index % 2, seed=index)


def run_invert(model: Inverter, index: int) -> Tensor:
    search = replace(SEARCHES["smoke"], steps=2 * (WARM_UP_CALLS + 2), coarse=0.5, lr=0.05)
    return model.draw(model.invert(create_images(index)[0], search))


# The function that creates the model on the CPU, and the function that runs call number `index`.
COMMANDS: dict[str, tuple[Callable[[], Model], Callable[[Model, int], Tensor]]] = {
    "stylize, bundled model": (lambda: freq_styletransfer.load(device="cpu"), run_stylize),
    "stylize, AdaIN": (lambda: adain.create_seeded_model(CPU, width=8), run_stylize),
    "stylize, StyTr2": (create_stytr2, run_stylize),
    "translate, random style": (create_stargan, lambda model, i: model.translate(create_images(i), "dog", seed=i)),
    "translate, reference": (
        create_stargan,
        lambda model, i: model.translate(create_images(i), "cat", reference=create_images(i, 100)),
    ),
    "generate, StyleGAN2": (
        lambda: create_guided_generator().generator,
        lambda model, i: model.generate(1 + i % 2, seed=i, truncation=1 - 0.03 * i),
    ),
    "generate, reference": (create_guided_generator, lambda model, i: model.generate(create_images(i), seed=i)),
    "sample": (lambda: diffusion.create_model(cwdiffusion.PRESETS["smoke"], CPU), run_sample),
    "invert": (lambda: Inverter.around(create_guided_generator().generator), run_invert),
}
FULL_SIZE_COMMANDS = {
    "sample, cifar10": (lambda: diffusion.create_model(cwdiffusion.PRESETS["cifar10"], CPU), run_sample),
}


def check_replays(context: StageContext) -> None:
    for precision in ["fp32", "bf16"] if resolve_runtime(context.device).bf16 and not context.quick else ["fp32"]:
        for name, command in (COMMANDS if context.quick else COMMANDS | FULL_SIZE_COMMANDS).items():
            context.run_check(f"{name}, {precision}", compare_replays, context, precision, *command)
    for name in () if context.quick else ("stylize, bundled model", "sample"):
        context.run_check(f"{name}, after new weights", check_new_weights, context.device, *COMMANDS[name])


def create_variants(model: Model, device: torch.device, precision: str) -> tuple[Model, Model]:
    """Return a captured and an eager copy of `model`. Neither is compiled."""
    captured, eager = (deepcopy(model).to(device).eval() for _ in range(2))
    captured.precision = eager.precision = precision
    return captured.optimize("auto", repeats=MIN_CAPTURE_REPEATS), eager.optimize(False)


def compare_replays(
    context: StageContext, precision: str, create_model: Callable[[], Model], run: Callable[[Model, int], Tensor]
) -> str:
    model = create_model().eval()
    captured, eager = create_variants(model, context.device, precision)
    indices = range(QUICK_CPU_CALL_COUNT if context.quick and context.device.type == "cpu" else CALL_COUNT)
    with require_replays(context.device) as describe_replays:
        # All outputs are kept until the end, so that one which a later replay overwrites is detected.
        actual = [run(captured, index) for index in indices]
    expected = [run(eager, index) for index in indices]
    errors = list(map(compute_relative_error, actual, expected))
    input_effect = compute_relative_error(expected[0], expected[2])
    model.precision = "fp32"
    psnr = compute_psnr(actual[-1].cpu(), run(model, indices[-1]))
    detail = f"error {max(errors):.1e}; {psnr:.1f} dB against a CPU's float32; {describe_replays()}"
    tolerance = min(TOLERANCES[precision], input_effect / 4)  # A replay of stale inputs must exceed it.
    assert input_effect > 0, "the output does not depend on the inputs"
    assert max(errors) <= tolerance, f"{detail}; tolerance {tolerance:.1e}; by call: {[f'{e:.0e}' for e in errors]}"
    assert precision != "fp32" or psnr >= MIN_FLOAT32_PSNR, detail
    return detail


def check_new_weights(
    device: torch.device, create_model: Callable[[], Model], run: Callable[[Model, int], Tensor]
) -> str:
    """A graph holds the addresses of the weights, which `load_state_dict(assign=True)` and `.to()` replace."""
    captured, eager = create_variants(create_model(), device, "fp32")
    errors = []
    for replace_weights in (
        lambda: captured.load_state_dict(deepcopy(eager.state_dict()), assign=True),
        lambda: captured.cpu().to(device).load_state_dict(eager.state_dict()),
    ):
        with require_replays(device):
            stale = [run(captured, 0) for _ in range(WARM_UP_CALLS + 2)][-1]
            for parameter in eager.parameters():
                parameter.detach().mul_(1 + 0.1 * torch.randn_like(parameter))
            replace_weights()
            actual = [run(captured, 0) for _ in range(WARM_UP_CALLS + 2)]
        expected = run(eager, 0)
        errors.append(max(compute_relative_error(output, expected) for output in actual))
        assert errors[-1] < min(TOLERANCES["fp32"], compute_relative_error(stale, expected) / 4), f"errors {errors}"
    return f"error {max(errors):.1e}"
