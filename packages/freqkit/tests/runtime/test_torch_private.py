"""Each private PyTorch call against its public equivalent, and the rule that no other module makes one."""

import ast
import re
from pathlib import Path

import pytest
import torch
from torch import nn

from freqkit.runtime import torch_private

PACKAGES_DIRECTORY = Path(__file__).parents[3]


@pytest.mark.parametrize(
    ("function", "arguments", "reference"),
    [
        (torch_private.copy_tensors, (), lambda target, source: source),
        (torch_private.add_tensors, (), lambda target, source: target + source),
        (torch_private.add_tensors, (-0.5,), lambda target, source: target - 0.5 * source),
        (torch_private.lerp_tensors, (0.25,), lambda target, source: 0.75 * target + 0.25 * source),
    ],
)
def test_foreach_operations_equal_a_loop(function, arguments, reference):
    torch.manual_seed(0)
    targets, sources = ([torch.randn(shape) for shape in [(), (3,), (2, 4)]] for _ in range(2))
    expected = list(map(reference, targets, sources))
    function(targets, sources, *arguments)
    torch.testing.assert_close(targets, expected)


@pytest.mark.parametrize("compiled", [False, True])
def test_functorch_is_active_only_inside_a_transform(compiled):
    def scale(x):
        return x * (2 if torch_private.is_functorch_active() else 3)

    def compute_both(x):
        return torch.func.vjp(scale, x)[0], scale(x)

    function = torch.compile(compute_both, backend="eager", fullgraph=True) if compiled else compute_both
    assert function(torch.ones(())) == (2, 3)


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="needs Linux")
def test_avx512_bf16_matches_the_kernels_cpu_flags():
    assert torch_private.has_avx512_bf16() == ("avx512_bf16" in Path("/proc/cpuinfo").read_text().split())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_clearing_cublas_workspaces_frees_memory():
    x = torch.ones(64, 64, device="cuda")
    x.matmul(x)
    allocated_bytes = torch.cuda.memory_allocated()
    torch_private.clear_cublas_workspaces()
    assert torch.cuda.memory_allocated() < allocated_bytes


def test_a_compiled_backward_keeps_float32_regions():
    def compute_loss(x, weight):
        with torch.autocast("cpu", enabled=False):
            return (x @ weight).square().sum()

    x, weight = torch.randn(2, 16, 16, generator=torch.Generator().manual_seed(0))
    with torch.autocast("cpu", torch.bfloat16), torch_private.disable_compiled_backward_autocast():
        loss = torch.compile(compute_loss, backend="aot_eager")(x, weight.requires_grad_())
    torch.testing.assert_close(torch.autograd.grad(loss, weight)[0], 2 * x.T @ (x @ weight))


def test_the_storage_signature_covers_every_module_parameter_and_buffer():
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Sequential(nn.BatchNorm1d(2).eval()))
    modes = [module.training for module in model.modules()]
    addresses = [(id(x), x.data_ptr()) for x in model.state_dict(keep_vars=True).values()]
    assert sorted(map(str, torch_private.get_storage_signature(model))) == sorted(map(str, modes + addresses))


def test_a_module_is_notified_before_its_parent_converts_it():
    dtypes = []

    class Layer(torch_private.ConversionAwareModule, nn.Linear):
        def _before_conversion(self):
            dtypes.append(self.weight.dtype)

    model = nn.Sequential(Layer(1, 1)).double()
    assert dtypes == [torch.float32] and model[0].weight.dtype == torch.float64


def find_private_torch_names(source):
    """Return the private names that `source` reaches through a torch import, or shares with Tensor or Module."""
    member_names = {name for name in [*dir(torch.Tensor), *dir(nn.Module())] if re.match("_[^_]", name)}
    nodes, imported_paths, torch_aliases = list(ast.walk(ast.parse(source))), [], set()
    for node in nodes:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            path = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
            if path.partition(".")[0] == "torch":
                imported_paths.append(path)
                torch_aliases.add(alias.asname or alias.name.partition(".")[0])
    private_names = {path for path in imported_paths if re.search(r"\._[^_]", path)}
    for node in nodes:
        if isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr):
            owner = ast.unparse(node.value)
            # A class that is no Module may have an attribute of its own with such a name.
            if owner.partition(".")[0] in torch_aliases or (node.attr in member_names and owner != "self"):
                private_names.add(f"{owner}.{node.attr}")
    return private_names


@pytest.mark.parametrize(
    "source",
    [
        "import torch; torch._foreach_add_(a, b)",
        "import torch.distributed as dist; dist._functional_collectives",
        "from torch import cpu; cpu._is_amx_tile_supported()",
        "from torch._functorch import config",
        "module._parameters",
        "self.model._buffers",
        "super()._apply(function)",
        "x._version",
    ],
)
def test_a_private_name_is_detected(source):
    assert find_private_torch_names(source)


def test_no_other_module_names_a_private_torch_attribute():
    paths = [path for path in PACKAGES_DIRECTORY.glob("*/src/**/*.py") if "freqcore" not in path.parts]
    violations = {path.name: names for path in paths if (names := find_private_torch_names(path.read_text("utf-8")))}
    assert violations.pop("torch_private.py")
    # This attribute belongs to `datasets`, which has no public way to tell whether a data set has an indices mapping.
    assert violations == {"in_memory.py": {"dataset._indices"}}
