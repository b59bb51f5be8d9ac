"""Each private PyTorch API that freqcore uses, so that a change in PyTorch fails a test that names it."""

import ast
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad

from freqcore import _torch_internals as internals


def create_probe(predicate):
    """Return a function of a tensor, and the list to which each of its calls appends `predicate(tensor)`."""
    results = []

    def record_result(x):
        results.append(bool(predicate(x)))
        return 2 * x

    return record_result, results


def test_get_tree_leaves_flattens_nested_containers():
    assert internals.get_tree_leaves([1, (2, {"key": 3})]) == [1, 2, 3]


def test_register_pytree_node_exposes_a_class_to_vmap():
    @dataclass
    class Container:
        tensor: torch.Tensor

    internals.register_pytree_node(Container, lambda node: ([node.tensor], None), lambda leaves, _: Container(*leaves))
    assert torch.vmap(lambda x: Container(x.sum()))(torch.ones(2, 3)).tensor.tolist() == [3, 3]


def test_get_jit_tracing_state_is_none_in_eager_mode():
    assert internals.get_jit_tracing_state() is None


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no TorchScript tracer")
def test_get_jit_tracing_state_detects_tracing():
    probe, results = create_probe(lambda _: internals.get_jit_tracing_state())
    torch.jit.trace(probe, torch.ones(1), check_trace=False)
    assert results == [True]


def test_are_function_transforms_active_detects_vmap_and_grad():
    probe, results = create_probe(lambda _: internals.are_function_transforms_active())
    torch.vmap(probe)(torch.ones(2))
    torch.func.grad(probe)(torch.ones(()))
    probe(torch.ones(1))
    assert results == [True, True, False]


def test_is_legacy_batched_detects_batched_gradients():
    probe, results = create_probe(internals.is_legacy_batched)
    x = torch.ones(2, requires_grad=True)
    x.register_hook(probe)
    torch.autograd.grad(2 * x, x, torch.eye(2), is_grads_batched=True)
    torch.autograd.grad(2 * x, x, torch.ones(2))
    assert results == [True, False]


def test_is_forward_ad_active_detects_a_dual_level():
    with forward_ad.dual_level():
        assert internals.is_forward_ad_active()
    assert not internals.is_forward_ad_active()


def test_device_guard_accepts_a_cpu_tensor_without_initializing_cuda():
    was_initialized = torch.cuda.is_initialized()
    with internals.DeviceGuard(torch.ones(1).get_device()):
        assert torch.cuda.is_initialized() == was_initialized


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_device_guard_selects_and_restores_the_device():
    with internals.DeviceGuard(1):
        assert torch.cuda.current_device() == 1
    assert torch.cuda.current_device() == 0


def test_assume_constant_result_evaluates_once_at_trace_time():
    values = iter([3, 4])

    @internals.assume_constant_result
    def get_next_value():
        return next(values)

    compiled = torch.compile(lambda x: x * get_next_value(), backend="eager", fullgraph=True)
    assert [compiled(torch.ones(())).item() for _ in range(2)] == [3, 3]


def find_private_names(source):
    """Return the private names that `source` imports from torch, or accesses on any object but `self`."""
    names = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(value, name) if ast.unparse(value) not in ("self", "super()"):
                names.append(name)
            case ast.Call(ast.Name("getattr" | "setattr" | "hasattr"), [_, ast.Constant(name), *_]):
                names.append(name)
            case ast.Import() | ast.ImportFrom():
                paths = [f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".") for alias in node.names]
                names += [name for path in paths if path[0] == "torch" for name in path]
    return [name for name in names if name.startswith("_") and not name.endswith("__")]


@pytest.mark.parametrize(
    "source",
    ["import torch._C", "from torch import _C", "from torch._C import f", "torch._C.f()", "getattr(torch, '_C')"],
)
def test_find_private_names_detects_each_syntax(source):
    assert find_private_names(source) == ["_C"]


def test_no_other_module_uses_a_private_torch_name():
    internals_path = Path(internals.__file__)
    paths = [path for path in internals_path.parent.rglob("*.py") if find_private_names(path.read_text("utf-8"))]
    assert paths == [internals_path]
