"""The trainer's step against a reference loop."""

import math
from copy import deepcopy
from dataclasses import replace
from functools import partial

import pytest
import torch
from PIL import Image
from torch.nn.functional import softplus

import toy_gan
from freqkit.config.settings import Adam
from freqkit.errors import UserError
from freqkit.nn.adversarial import compute_logits_and_r1
from freqkit.training.batching import divide_batch
from freqkit.training.draws import generate_draws, normal
from freqkit.training.task import Network, Phase, Preview
from runs import assert_same_run, load_last_state, read_losses


def test_training_equals_a_reference_loop(train):
    recorded_calls, initial_networks = [], {}

    def build_with_recording(config, device):
        task = toy_gan.create_task(config, device)
        initial_networks.update({name: deepcopy(network.module) for name, network in task.networks.items()})
        spies = [
            replace(p, losses=lambda b, p=p: recorded_calls.append((p.name, b)) or p.losses(b)) for p in task.phases
        ]
        return replace(task, phases=spies)

    state = load_last_state(train(build=build_with_recording, steps=7, dropout=0.0))

    G, D, average = initial_networks["G"], initial_networks["D"], deepcopy(initial_networks["G"])
    g_adam, d_adam = (torch.optim.Adam(net.parameters(), betas=(0.5, 0.9)) for net in (G.layers, D))

    def apply_update(adam, loss, step):
        adam.param_groups[0]["lr"] = 1e-5 + (2e-3 - 1e-5) * (1 + math.cos(math.pi * step / 200)) / 2
        adam.zero_grad()
        loss.backward()
        adam.step()

    def pop_batch(phase):
        name, batch = recorded_calls.pop(0)
        assert name == phase
        return batch

    for step in range(7):
        batch = pop_batch("d")
        apply_update(d_adam, softplus(-D(batch["data"])).mean() + softplus(D(G(batch["z"]).detach())).mean(), step)
        if step % 3 == 0:
            real = pop_batch("penalty")["data"].clone().requires_grad_()
            logits = D(real)
            (gradient,) = torch.autograd.grad(logits.sum(), real, create_graph=True)
            apply_update(d_adam, 1.5 * gradient.square().sum((1, 2, 3)).mean() + 0 * logits.sum(), step)
        fake = G(pop_batch("g")["z"])
        apply_update(g_adam, softplus(-D(fake)).mean() - 0.1 * (1 - step / 50) * fake.std(0).mean(), step)
        for mean, weight in zip(average.parameters(), G.parameters(), strict=True):
            mean.data = 0.9 * mean.data + 0.1 * weight.data

    expected = {f"network/{name}/{k}": x for name, net in initial_networks.items() for k, x in net.state_dict().items()}
    expected |= {f"model/{k}": x for k, x in (dict(average.named_parameters()) | dict(G.named_buffers())).items()}
    torch.testing.assert_close({key: state[key] for key in expected}, expected, rtol=1e-4, atol=1e-5)


def test_the_gan_learns_the_colour_of_its_data(train):
    generator = toy_gan.Generator.from_pretrained(train(steps=150, log_every=50), device="cpu")
    red, green, blue = generator(torch.randn(256, toy_gan.LATENT_SIZE)).mean((0, 2, 3))
    assert red > 0.35 and green < 0.25 and blue < 0.25


def test_accumulation_equals_the_full_batch_gradient(train):
    def build_regression(config, device):
        task = toy_gan.create_task(config, device)
        features = task.networks["D"].module.features
        phase = Phase(
            "fit", lambda b: {"l2": (features(b["data"]) - b["y"]).square().mean()}, ["D"], {}, {"y": normal(1)}
        )
        return replace(task, phases=[phase], networks={"D": Network(features, config.optimizer)})

    full_batch, accumulated = (
        train("full_batch", build_regression),
        train("accumulated", build_regression, micro_batch=1),
    )
    torch.testing.assert_close(load_last_state(accumulated), load_last_state(full_batch), rtol=1e-3, atol=1e-6)


def test_accumulation_updates_each_network_and_the_average_once(train):
    before, after = (load_last_state(train(steps=steps, micro_batch=2)) for steps in (3, 4))
    assert after["optimizer/G/layers.0.weight/step"] == 4
    assert after["optimizer/D/head.weight/step"] == 4 + 2  # The penalty has updates of its own.
    for key in ("network/G/layers.0.weight", "network/D/head.weight"):
        assert (after[key] - before[key]).abs().mean() > 1e-4
    average = before["model/layers.0.weight"].lerp(after["network/G/layers.0.weight"], 1 - toy_gan.EMA_DECAY)
    torch.testing.assert_close(after["model/layers.0.weight"], average)
    assert torch.equal(after["model/layers.2.running_mean"], after["network/G/layers.2.running_mean"])


def test_running_statistics_come_from_every_micro_batch(train):
    def build_generator_only(config, device):
        task = toy_gan.create_task(config, device)
        return replace(task, phases=task.phases[-1:])

    full_batch, accumulated = (
        load_last_state(train(f"by{size}", build_generator_only, steps=1, micro_batch=size)) for size in (4, 2)
    )
    key = "network/G/layers.2.running_mean"
    assert full_batch[key].abs().max() > 1e-3
    torch.testing.assert_close(accumulated[key], full_batch[key])


def test_a_phase_computes_no_gradient_for_the_networks_that_it_does_not_update(train):
    recorded_calls = []

    def build_with_spies(config, device):
        task = toy_gan.create_task(config, device)

        def record_trainable(phase, batch):
            trainable_names = [
                name for name, n in task.networks.items() if any(p.requires_grad for p in n.module.parameters())
            ]
            recorded_calls.append((phase.name, trainable_names))
            return phase.losses(batch)

        return replace(task, phases=[replace(phase, losses=partial(record_trainable, phase)) for phase in task.phases])

    train(build=build_with_spies, steps=2)
    assert recorded_calls == [("d", ["D"]), ("penalty", ["D"]), ("g", ["G"]), ("d", ["D"]), ("g", ["G"])]


def test_in_bf16_one_loss_gives_two_networks_their_true_gradients(train):
    """The loss calls a part of D, not its `forward`, and holds a gradient penalty."""
    dtypes = []

    def build_joint_phase(config, device):
        task = toy_gan.create_task(config, device)
        G, D = (task.networks[name].module for name in "GD")

        def compute_losses(batch):
            features = D.features(G(batch["z"]))
            dtypes.append(features.dtype)
            return {"size": features.float().square().mean(), "r1": compute_logits_and_r1(D, batch["data"])[1]}

        return replace(
            task, phases=[Phase("both", compute_losses, ["G", "D"], draws={"z": normal(toy_gan.LATENT_SIZE)})]
        )

    fp32_run, bf16_run = (
        train(name, build_joint_phase, precision=name, steps=1, dropout=0.0) for name in ("fp32", "bf16")
    )
    assert dtypes == [torch.float32, torch.bfloat16]
    assert read_losses(bf16_run)[0] == pytest.approx(read_losses(fp32_run)[0], rel=0.05)
    for name in ("G/layers.0.weight", "D/features.0.weight", "D/head.weight"):  # Only the penalty reaches the head.
        expected, actual = (load_last_state(run)[f"optimizer/{name}/exp_avg"] for run in (fp32_run, bf16_run))
        assert (actual - expected).norm() < 0.1 * expected.norm(), name


def test_fp16_is_rejected_since_there_is_no_loss_scaling(train):
    with pytest.raises(UserError, match="one of auto, fp32, bf16, not 'fp16'"):
        train(precision="fp16")


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_each_phase_compiles_once_into_one_graph(train, monkeypatch, precision):
    graphs, compile = [], torch.compile

    def record_graph(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    torch.compiler.reset()
    monkeypatch.setattr("freqkit.runtime.devices.get_compile_error", lambda device: None)
    monkeypatch.setattr(
        torch, "compile", lambda f, **options: compile(f, fullgraph=True, backend=record_graph, **options)
    )
    compiled = train("compiled", compile=True, precision=precision, steps=5)
    assert len(graphs) == 3
    for actual, expected in zip(
        read_losses(compiled), read_losses(train("eager", precision=precision, steps=5)), strict=True
    ):
        assert actual == pytest.approx(expected, rel=1e-4 if precision == "fp32" else 0.05)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_captured_phases_equal_eager_ones(train):
    settings = {"device": "cuda", "steps": 16, "dropout": 0.0, "micro_batch": 2}
    captured, eager = train("captured", compile=True, **settings), train("eager", compile=False, **settings)
    for actual, expected in zip(read_losses(captured), read_losses(eager), strict=True):
        assert actual == pytest.approx(expected, rel=0.02, abs=1e-3)


def test_previews_and_evaluation_do_not_change_the_state(train):
    def build_without_average(config, device):
        return replace(toy_gan.create_task(config, device), ema_decay=None)

    monitored = train("monitored", build_without_average, preview_every=2, evaluate_every=2)
    torch.testing.assert_close(
        load_last_state(monitored), load_last_state(train("plain", build_without_average, preview_every=0))
    )
    assert [row["step"] for row in read_losses(monitored) if "eval/brightness" in row] == [2, 4, 6, 8]
    assert len(list(monitored.glob("samples/*"))) == 4


def test_a_preview_is_rendered_in_micro_batches(train):
    sizes = []

    def build_with_wide_preview(config, device):
        preview = Preview(lambda _, batch: sizes.append(len(batch["data"])) or [batch["data"]], columns=64)
        return replace(toy_gan.create_task(config, device), preview=preview)

    (grid,) = train(build=build_with_wide_preview, steps=1, micro_batch=2).glob("samples/*")
    assert sizes == [2] * 32
    with Image.open(grid) as image:
        assert image.size == (640, 10)


def test_the_seed_determines_the_run(train):
    assert_same_run(train("a"), train("b", workers=1))
    assert read_losses(train("c", seed=1)) != read_losses(train("a"))


def test_draws_differ_by_step_name_and_index():
    cpu, draws = torch.device("cpu"), {"a": normal(), "b": normal()}
    values = torch.cat([x for step in (0, 1) for x in generate_draws(draws, 3, cpu, 0, step).values()])
    assert len(values.unique()) == 12


def test_learning_rate_schedules_match_their_formulas():
    assert Adam(lr=1e-4, schedule="inverse", schedule_steps=20_000).rate(700) == pytest.approx(1e-4 / (1 + 5e-5 * 700))
    cosine = Adam(lr=1.0, schedule="cosine", schedule_steps=10, final_lr=0.2, warmup_steps=1)
    assert [cosine.rate(step) for step in (0, 5, 10, 99)] == pytest.approx([0.5, 0.6, 0.2, 0.2])


def test_an_indivisible_batch_error_lists_the_valid_counts():
    with pytest.raises(UserError, match=r"among 4 processes.*1, 2, 3, 6$"):
        divide_batch(6, None, 0, 4)
    with pytest.raises(UserError, match=r"--micro_batch 4 .*1, 2, 3, 6$"):
        divide_batch(12, 4, 0, 2)
    assert divide_batch(12, 64, 1, 2).indices == range(6, 12)
