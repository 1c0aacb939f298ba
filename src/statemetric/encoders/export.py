"""An encoder as one file that runs without statemetric: ONNX, or `torch.export`'s `.pt2`."""

import copy
import io
import json
import logging
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from statemetric.buffers.observations import Part
from statemetric.encoders.inputs import Tensors, by_trunk
from statemetric.errors import InputError, import_extra
from statemetric.files.atomic import PathLike, atomic_file, check_output
from statemetric.files.stamps import stamp

KIND, FORMAT_VERSION, ONNX_OPSET = "exported encoder", 1, 18
EXAMPLE_ROWS = 3  # torch would take a batch of 0 or 1 for a constant


class _Deployed(nn.Module):
    """A frozen copy of an `Encoder` on the CPU, which takes the arguments of `examples`."""

    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.encoder = copy.deepcopy(encoder).cpu().requires_grad_(False)
        self.encoder.decoder = None
        self.eval()

    def forward(self, observation: Tensors, *rest: Any) -> Tensor | tuple[Tensor, Tensor]:
        if not rest:
            return self.encoder(observation)
        return self.encoder.step(observation, rest[0] if rest[1:] else {}, rest[-1])


def _example(parts: Sequence[Part]) -> Tensors:
    """Valid, and made up, so that the file holds none of the user's data."""

    def one(part: Part) -> Tensor:
        if part.categories:
            starts = torch.tensor([start for start, _ in part.entries])
            return starts.repeat(EXAMPLE_ROWS).view(EXAMPLE_ROWS, *part.shape)
        dtype = torch.uint8 if part.divisor == 255 else torch.float32
        return torch.zeros(EXAMPLE_ROWS, *part.shape, dtype=dtype)

    columns = {part.key: one(part) for part in parts}
    return columns.get("", columns)


def examples(encoder: Any) -> dict[str, Tensors]:
    """The arguments of the exported encoder, in order."""
    found = {"observation": _example(encoder.inputs.parts)}
    if encoder.memory is not None:
        found |= {"action": _example(encoder.previous.parts)} if encoder.previous.parts else {}
        found["state"] = encoder.initial_state(EXAMPLE_ROWS).cpu()
    return found


def outputs(encoder: Any) -> list[str]:
    return ["latents"] if encoder.memory is None else ["latents", "next_state"]


def named_inputs(encoder: Any) -> dict[str, Tensor]:
    """`examples` by ONNX's names: an observation's keys stand alone, unless one is taken."""
    arguments, named = examples(encoder), {}
    taken = {*arguments, *outputs(encoder)} - {"observation"}
    for name, own in arguments.items():
        if not isinstance(own, dict):
            named[name] = own
            continue
        alone = name == "observation" and not taken & {key.partition("/")[0] for key in own}
        named |= {key if alone else f"{name}/{key}": tensor for key, tensor in own.items()}
    return named


def _traced(encoder: Any) -> ExportedProgram:
    arguments = tuple(examples(encoder).values())
    shapes: Any = torch.export.ShapesCollection()
    batch = Dim("batch")
    for tensor in (tensor for own in arguments for tensor in by_trunk(own).values()):
        shapes[tensor] = {0: batch}
    program = torch.export.export(_Deployed(encoder), arguments, dynamic_shapes=shapes)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it names the folders of the user's machine
        if node.target is torch.ops.aten._assert_tensor_metadata.default:
            program.graph.erase_node(node)  # the casts that follow take any dtype
    program.graph_module.recompile()
    return program


def _as_pt2(program: ExportedProgram, facts: dict[str, str]) -> bytes:
    data = io.BytesIO()
    torch.export.save(program, data, extra_files={"statemetric.json": json.dumps(facts)})
    with zipfile.ZipFile(data, "a") as archive:
        archive.comment = stamp(KIND).encode()
    return data.getvalue()


def _as_onnx(program: ExportedProgram, facts: dict[str, str], encoder: Any) -> bytes:
    names: Any = {"input_names": list(named_inputs(encoder)), "output_names": outputs(encoder)}
    converted = torch.onnx.export(
        program, dynamo=True, opset_version=ONNX_OPSET, verbose=False, **names
    )
    assert converted is not None
    model: Any = converted.model
    model.producer_name = stamp(KIND)
    model.metadata_props.update(facts)
    for node in model.graph:
        node.metadata_props.clear()  # traces of the Python source
    for value in (*model.graph.inputs, *model.graph.outputs):
        value.shape = type(value.shape)(["batch", *value.shape[1:]])
    return converted.model_proto.SerializeToString()


def format_of(path: PathLike) -> str:
    if (suffix := Path(path).suffix.lower()) not in (".onnx", ".pt2"):
        raise InputError(
            f"{path} names no format. End it in .onnx for ONNX, or in .pt2 for torch.export."
        )
    for module in ("onnx", "onnxscript") if suffix == ".onnx" else ():
        import_extra(module, "onnx")
    return suffix[1:]


def export(encoder: Any, path: PathLike, force: bool) -> None:
    kind = format_of(check_output(path, force=True))
    facts = {"format_version": str(FORMAT_VERSION), "method": str(encoder.info.get("method", ""))}
    log = logging.getLogger("torch.onnx")  # it misses torchvision, which no encoder needs
    level = log.level
    try:
        log.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
            program = _traced(encoder)
            data = _as_onnx(program, facts, encoder) if kind == "onnx" else _as_pt2(program, facts)
    except Exception as error:  # tracing fails with errors of many kinds
        if encoder.make_network is None:
            raise
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Your network cannot be exported ({cause:.300}). It must not branch on the values of "
            "tensors, or fix the batch size: write x.shape[0] for len(x)."
        ) from error
    finally:
        log.setLevel(level)
    with atomic_file(path, keep_unless=None if force else KIND) as file:
        file.write(data)
