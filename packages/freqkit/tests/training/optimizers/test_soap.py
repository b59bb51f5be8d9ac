import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from freqkit.config.settings import Adam
from freqkit.training.optimizers.soap import Soap


def minimize_loss(layer, x, y, step_count, use_soap, lr=0.01, first_step=0):
    settings = Adam(betas=(0.9, 0.98), weight_decay=1e-4)
    optimizer = Soap(layer.parameters(), settings, torch.float32)
    adam = torch.optim.Adam(layer.parameters(), lr, settings.betas, weight_decay=settings.weight_decay)
    for step in range(first_step, first_step + step_count):
        layer.zero_grad()
        (loss := (layer(x) - y).square().mean()).backward()
        optimizer.step(step, lr) if use_soap else adam.step()
    return loss.item()


def create_regression_problem():
    """Return a layer, inputs and targets: a regression on correlated inputs with a large mean, as after a ReLU."""
    torch.manual_seed(0)
    x = 5 + torch.einsum("oi,bihw->bohw", torch.randn(16, 16) / 4, torch.randn(8, 16, 9, 9))
    return nn.Conv2d(16, 4, 3).to(memory_format=torch.channels_last), x, nn.Conv2d(16, 4, 3)(x).detach()


def test_soap_equals_adam_until_the_first_basis_update():
    (soap_layer, *data), (adam_layer, *_) = create_regression_problem(), create_regression_problem()
    minimize_loss(soap_layer, *data, step_count=20, use_soap=True, first_step=33)
    minimize_loss(adam_layer, *data, step_count=20, use_soap=False)
    torch.testing.assert_close(soap_layer.state_dict(), adam_layer.state_dict(), atol=1e-4, rtol=0)


def test_soap_converges_faster_than_adam_on_an_ill_conditioned_problem():
    best_adam_loss = min(
        minimize_loss(*create_regression_problem(), step_count=100, use_soap=False, lr=lr) for lr in (0.001, 0.01, 0.03)
    )
    assert minimize_loss(*create_regression_problem(), step_count=100, use_soap=True) < best_adam_loss / 5


def test_the_step_size_is_bounded_after_a_basis_update():
    torch.manual_seed(0)
    weight = nn.Parameter(torch.zeros(8, 8))
    optimizer = Soap([weight], Adam(), torch.float32)
    for step in range(9):
        previous_weight, weight.grad = weight.detach().clone(), torch.zeros(8, 8)
        weight.grad[step % 8, step % 8] = 1000.0 if step % 8 in (0, 1) else 1e-3 * step * (step % 2)
        weight.grad += torch.randn(8, 1) @ torch.randn(1, 8) * 100 * (step == 3)
        optimizer.step(step, 1.0)
        assert (weight - previous_weight).square().mean().sqrt() <= 2.001


@pytest.mark.parametrize("scale", [1e-20, 1e-3, 1.0, 1e15])
def test_dead_units_give_a_finite_step(scale):
    for seed in range(4):
        torch.manual_seed(seed)
        weight, active_rows = nn.Parameter(torch.zeros(256, 4)), torch.randperm(256)[:30]
        optimizer = Soap([weight], Adam(), torch.float32)
        for step in range(3):
            weight.grad = torch.zeros(256, 4).index_copy(0, active_rows, scale * torch.randn(30, 4))
            optimizer.step(step, 0.01)
        basis = optimizer.state[weight]["basis_outputs"]
        torch.testing.assert_close(basis.T @ basis, torch.eye(256), atol=1e-5, rtol=0)
        assert weight.isfinite().all() and weight.any()


def create_parameters(shapes):
    parameters = [nn.Parameter(torch.randn(shape)) for shape in shapes]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    return parameters


def test_batched_steps_equal_the_definition_for_each_parameter():
    torch.manual_seed(0)
    shapes = [(4, 5, 3, 3), (4,), (4, 5, 3, 3), (513, 4), (5, 600), (), (4, 4, 1, 1), (4, 4), (1, 5, 2)]
    parameters, settings = create_parameters(shapes), Adam(betas=(0.8, 0.9), weight_decay=0.1)
    optimizer = Soap(parameters, settings, torch.float32)

    def rotate(x, state, inverse=False):
        names = ("basis_outputs", "basis_taps", "basis_inputs")
        bases = [state.get(name, torch.eye(size)) for name, size in zip(names, x.shape, strict=True)]
        return torch.einsum("oti,oa,tb,ic->abc", x, *(basis.T if inverse else basis for basis in bases))

    def reshape_to_3d(x):
        return x.reshape(*x.shape[:2], -1).mT if x.ndim > 1 else x.reshape(-1, 1, 1)

    for step in range(5):
        snapshots = [(p.detach().clone(), {k: x.clone() for k, x in optimizer.state[p].items()}) for p in parameters]
        for parameter in parameters:
            parameter.grad.normal_()
        optimizer.step(step, 0.01)
        for parameter, (weight, previous_state) in zip(parameters, snapshots, strict=True):
            state, gradient = optimizer.state[parameter], reshape_to_3d(parameter.grad + 0.1 * weight)
            mean = 0.8 * rotate(rotate(previous_state["exp_avg"], previous_state, inverse=True), state) + 0.2 * rotate(
                gradient, state
            )
            torch.testing.assert_close(state["exp_avg"], mean, atol=1e-4, rtol=0)
            square = 0.9 * previous_state["exp_avg_sq"] + 0.1 * rotate(gradient, state) ** 2
            torch.testing.assert_close(state["exp_avg_sq"], square, atol=1e-4, rtol=1e-4)
            denominator = (state["exp_avg_sq"] / (1 - 0.9 ** (step + 1))).sqrt() + 1e-8
            ratio = (state["exp_avg"] / (1 - 0.8 ** (step + 1)) / denominator).clamp(-2, 2)
            torch.testing.assert_close(
                reshape_to_3d(parameter), reshape_to_3d(weight) - 0.01 * rotate(ratio, state, inverse=True)
            )
            if step != 3 and 1 < len(gradient) <= 512:
                covariance = 0.95 * previous_state["covariance_outputs"] + torch.einsum(
                    "ati,bti->ab", gradient, gradient
                )
                torch.testing.assert_close(state["covariance_outputs"], covariance, atol=1e-3, rtol=1e-4)
                diagonal = state["basis_outputs"].T @ covariance @ state["basis_outputs"]
                assert diagonal.triu(1).abs().max() < 1e-5 * diagonal.max()


def test_the_operation_count_does_not_grow_with_parameters_of_one_shape():
    class OperationCounter(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            self.count += not function.is_view
            return function(*arguments, **keywords or {})

    def count_operations(layer_count):
        optimizer = Soap(create_parameters([(4, 5, 3, 3), (4,)] * layer_count), Adam(), torch.float32)
        with OperationCounter() as counter:
            optimizer.step(33, 0.01)
        return counter.count

    assert count_operations(10) == count_operations(1) < 40
