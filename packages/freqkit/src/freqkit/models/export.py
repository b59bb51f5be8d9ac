"""Export to ONNX, with a check of the result in ONNX Runtime."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from freqkit.errors import UserError, get_first_line
from freqkit.models.base import Model

OPSET_VERSION = 20
TOLERANCE = 1e-3
MAX_FILE_BYTES = 2**31  # Protobuf's limit.
BATCH = "batch"


@dataclass(frozen=True)
class GraphInput:
    """An input of an exported graph.

    Args:
        shape: A name is a free dimension: `batch`, or else a side of an image.
        values: The inputs to check the file with: images in [0, 1], standard normal values, or int64 below a number.
    """

    shape: tuple[int | str, ...]
    values: Literal["image", "normal"] | int = "image"


@dataclass(frozen=True)
class ExportGraph:
    """A function of one model's weights.

    Args:
        model: The model, on the CPU.
        function: Maps the inputs, in order, to the outputs by name. It must use `x.shape[0]`, since `len(x)` would
            fix the batch size.
        inputs: The inputs by name.
        min_side_length: The smallest valid value of a free side.
        side_multiple: Each free side must be a multiple of this.
    """

    model: Model
    function: Callable[..., Mapping[str, Tensor]]
    inputs: Mapping[str, GraphInput]
    min_side_length: int = 32
    side_multiple: int = 1

    def create_inputs(self, batch_size: int, side_offset: int) -> dict[str, Tensor]:
        """Return random inputs whose free sides differ from each other, and from those for another `side_offset`."""
        generator, sizes, inputs = torch.Generator().manual_seed(batch_size), {BATCH: batch_size}, {}
        for name, item in self.inputs.items():
            shape = [
                sizes.setdefault(size, self.min_side_length + self.side_multiple * (side_offset + len(sizes) - 1))
                if isinstance(size, str)
                else size
                for size in item.shape
            ]
            if isinstance(item.values, int):
                inputs[name] = torch.randint(item.values, shape, generator=generator)
            else:
                inputs[name] = (torch.rand if item.values == "image" else torch.randn)(shape, generator=generator)
        return inputs

    def describe_inputs(self) -> str:
        """Return the names and shapes of the inputs, and the rule for the free sides."""
        text = ", ".join(f"{name} ({', '.join(map(str, item.shape))})" for name, item in self.inputs.items())
        if not any(isinstance(size, str) and size != BATCH for item in self.inputs.values() for size in item.shape):
            return text
        multiple = f" and multiples of {self.side_multiple}" if self.side_multiple > 1 else ""
        return f"{text}; free sides are at least {self.min_side_length}{multiple}"


def export_to_onnx(graph: ExportGraph) -> tuple[bytes, float]:
    """Return the content of an ONNX file for `graph`, and its largest difference from the eager float32 result.

    The file is checked at two batch sizes and two image sizes, none of which it was traced with.

    Raises:
        UserError: The graph cannot be exported, or the difference exceeds `TOLERANCE`.
    """
    if sum(x.nbytes for x in graph.model.state_dict().values()) >= MAX_FILE_BYTES:
        raise UserError(f"the weights exceed the {MAX_FILE_BYTES >> 30} GiB that one ONNX file can hold")
    with torch.no_grad():
        cases = [graph.create_inputs(batch_size, side_offset) for batch_size, side_offset in [(1, 0), (2, 3)]]
        expected_outputs = [graph.function(*inputs.values()) for inputs in cases]
        try:
            content = _serialize_graph(graph, list(expected_outputs[0]))
            actual_outputs = _run_onnx(content, cases)
        except Exception as error:  # The tracer, the converter and the runtime each have their own family of errors.
            cause = get_first_line(error.__cause__ or error)
            raise UserError(f"cannot export {graph.model.architecture} to ONNX: {cause:.300}") from error
    differences = [
        (actual - expected).abs().max() if actual.shape == expected.shape else torch.tensor(torch.inf)
        for outputs, named_outputs in zip(actual_outputs, expected_outputs, strict=True)
        for actual, expected in zip(outputs, named_outputs.values(), strict=True)
    ]
    if not (difference := float(torch.stack(differences).max())) <= TOLERANCE:
        raise UserError(f"the ONNX graph differs from the model by {difference:.1e}, above the limit of {TOLERANCE}")
    return content, difference


class _GraphModule(nn.Module):
    def __init__(self, graph: ExportGraph) -> None:
        super().__init__()
        self.model, self.function = graph.model, graph.function

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.function(*inputs).values())


def _serialize_graph(graph: ExportGraph, output_names: list[str]) -> bytes:
    def create_dimension(name: str) -> Any:
        if name == BATCH or graph.side_multiple == 1:
            return torch.export.Dim.DYNAMIC
        # The range only selects the branches to trace, such as the one without tiles. The file does not enforce it.
        return graph.side_multiple * torch.export.Dim(f"{name}_cells", min=3, max=64)

    free_dimensions = tuple(
        {index: create_dimension(size) for index, size in enumerate(item.shape) if isinstance(size, str)}
        for item in graph.inputs.values()
    )
    inputs = tuple(graph.create_inputs(5, 2).values())
    with _silence_exporter():
        traced = torch.export.export(
            _GraphModule(graph).eval(),
            inputs,
            dynamic_shapes=(free_dimensions,),
            prefer_deferred_runtime_asserts_over_guards=True,
        )
        program: Any = torch.onnx.export(
            traced,
            input_names=list(graph.inputs),
            output_names=output_names,
            opset_version=OPSET_VERSION,
            custom_translation_table={torch.ops.aten.remainder.Scalar: _translate_remainder},
            optimize=False,
            verbose=False,
        )
        _simplify_graph(program.model)
    program.model.doc_string = f"Inputs: {graph.describe_inputs()}.\n\n{graph.model.card}"
    message = program.model_proto
    for value, item in zip(message.graph.input, graph.inputs.values(), strict=True):
        for dimension, size in zip(value.type.tensor_type.shape.dim, item.shape, strict=True):
            if isinstance(size, str):
                dimension.dim_param = size
    return message.SerializeToString()


def _simplify_graph(model: Any) -> None:
    """Run the exporter's optimizer without its rewrite rules, one of which drops any added epsilon up to 1e-8."""
    from onnx_ir.passes import common as passes
    from onnxscript.optimizer import fold_constants, inline

    inline(model)
    fold_constants(model, onnx_shape_inference=True)
    for graph_pass in (
        passes.RemoveUnusedNodesPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.OutputFixPass(),
        passes.NameFixPass(),
        passes.ClearMetadataAndDocStringPass(),  # Each node has a stack trace with absolute paths.
    ):
        graph_pass(model)


def _translate_remainder(x: Any, divisor: Any) -> Any:
    """Return `x % divisor` as ONNX operators. The exporter's own rule fails if `divisor` depends on a free side."""
    from onnxscript import opset20 as op

    divisor = op.CastLike(divisor, x)
    return op.Mod(x, divisor) if x.dtype.is_integer() else op.Sub(x, op.Mul(op.Floor(op.Div(x, divisor)), divisor))


def _run_onnx(content: bytes, cases: list[dict[str, Tensor]]) -> list[list[Tensor]]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    results = [session.run(None, {name: x.numpy() for name, x in inputs.items()}) for inputs in cases]
    return [list(map(torch.from_numpy, outputs)) for outputs in results]


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Hide the exporter's remarks on its own internals, on which a user cannot act."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)
