"""Leaving a frozen backbone's weights out of a graph, so that the runtime takes them from the Hugging Face Hub."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper

from runtime import InputError
from runtime.bundles.gaps import cut_gaps
from runtime.bundles.hub_file import HubFile
from runtime.errors import one_line
from training.ts2c.model.backbones import hub_revision

_FILE = "model.safetensors"
_MIN_BYTES = 64  # A gap's entry would be as long as a smaller tensor.


def pin_backbone(repo: str) -> HubFile:
    """The weights that training loads under this name."""
    if os.path.isdir(repo):
        raise InputError(f"the backbone {repo!r} is a folder, and not a model on the hub; leave out --without-backbone")
    try:
        path = Path(hf_hub_download(repo, _FILE, revision=hub_revision(repo)))
        return HubFile(repo, path.parent.name, _FILE, hashlib.sha256(path.read_bytes()).hexdigest())
    except Exception as error:  # The errors of the library, its HTTP client and the disk share no base class.
        raise InputError(
            f"cannot get {_FILE} of {repo!r} from the hub ({one_line(error):.160}); "
            "check the connection, or leave out --without-backbone"
        ) from error


def without_weights(graph: bytes, backbone: HubFile) -> bytes:
    """The graph with a gap for each weight that the backbone's file holds."""
    model, offsets = onnx.load_from_string(graph), _tensor_offsets(backbone.read())
    transposes = []
    for weight in model.graph.initializer:
        # The exporter transposes the matrix of each linear layer. Undo that, and let the runtime do it as it loads.
        if len(weight.dims) == 2 and weight.raw_data not in offsets:
            original = numpy_helper.from_array(numpy_helper.to_array(weight).T, f"{weight.name}.original")
            if original.raw_data in offsets:
                transposes.append(helper.make_node("Transpose", [original.name], [weight.name], perm=[1, 0]))
                weight.CopyFrom(original)
    if not transposes:
        raise InputError(f"{_FILE} of {backbone.repo!r} does not hold these fp32 weights; leave out --without-backbone")
    nodes = [*transposes, *model.graph.node]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    weights = (each.raw_data for each in model.graph.initializer)
    return cut_gaps(model.SerializeToString(), ((data, offsets[data]) for data in weights if data in offsets))


def _tensor_offsets(file: bytes) -> dict[bytes, int]:
    """Where each tensor starts in a safetensors file, by its bytes. Names differ between versions of transformers."""
    start = 8 + int.from_bytes(file[:8], "little")
    spans = [entry["data_offsets"] for name, entry in json.loads(file[8:start]).items() if name != "__metadata__"]
    return {file[start + low : start + high]: start + low for low, high in spans if high - low >= _MIN_BYTES}
