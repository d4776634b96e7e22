"""`TightboxRoiAlign` as a TensorRT plugin. Its classes derive from TensorRT's, so they are made once it is chosen."""

from __future__ import annotations

from dataclasses import asdict
from functools import cache
from typing import Any

import numpy as np

from ..errors import BackendError
from .driver import current_cuda
from .roi_align import RoiAlign
from .tensorrt_api import import_tensorrt

NAME, VERSION, NAMESPACE = "TightboxRoiAlign", "1", "tightbox"
_FIELDS = {"output_height": np.int32, "output_width": np.int32, "sampling_ratio": np.int32, "spatial_scale": np.float32}


def register_plugin(trt: Any = None) -> Any:
    """Call this before loading one of our engines with your own code. Returns the creator."""
    return _register(trt or import_tensorrt())


@cache  # The registry does not keep the creator alive.
def _register(trt: Any) -> Any:
    creator = _creator_class(trt, _plugin_class(trt))()
    if not trt.get_plugin_registry().register_creator(creator, NAMESPACE):
        raise BackendError(f"another {NAME} plugin is already registered; load only one copy of tightbox")
    return creator


def _fields(trt: Any, values: dict[str, Any]) -> tuple[Any, list[Any]]:
    """A field collection, and the arrays that it points into, which must outlive it."""
    arrays = [np.array([values[name]], kind) for name, kind in _FIELDS.items()]
    kinds = [getattr(trt.PluginFieldType, array.dtype.name.upper()) for array in arrays]
    return trt.PluginFieldCollection(list(map(trt.PluginField, _FIELDS, arrays, kinds))), arrays


def _plugin_class(trt: Any) -> Any:
    bases = (trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime)

    class Plugin(*bases):  # type: ignore[misc]
        """Inputs: features in fp32 or fp16, boxes in fp32, and an int32 batch index."""

        def __init__(self, pool: RoiAlign) -> None:
            for base in bases:
                base.__init__(self)
            self.plugin_name, self.plugin_version, self.plugin_namespace = NAME, VERSION, NAMESPACE
            self.num_outputs = 1
            self.pool = pool
            self._fields, self._arrays = _fields(trt, asdict(pool))

        def get_capability_interface(self, kind: Any) -> Any:
            return self

        def clone(self) -> Any:
            return Plugin(self.pool)

        def attach_to_context(self, context: Any) -> Any:
            return self.clone()

        def get_fields_to_serialize(self) -> Any:
            return self._fields

        def get_output_data_types(self, input_types: list[Any]) -> list[Any]:
            return [input_types[0]]

        def get_output_shapes(self, inputs: list[Any], shape_inputs: list[Any], builder: Any) -> list[Any]:
            shape = trt.DimsExprs(4)
            shape[0], shape[1] = inputs[1][0], inputs[0][1]
            shape[2], shape[3] = builder.constant(self.pool.output_height), builder.constant(self.pool.output_width)
            return [shape]

        def supports_format_combination(self, position: int, tensors: list[Any], inputs: int) -> bool:
            types = ([trt.float32, trt.float16], [trt.float32], [trt.int32], [tensors[0].desc.type])[position]
            return tensors[position].desc.format == trt.TensorFormat.LINEAR and tensors[position].desc.type in types

        def get_workspace_size(self, inputs: list[Any], outputs: list[Any]) -> int:
            return 0

        def configure_plugin(self, inputs: list[Any], outputs: list[Any]) -> None:
            """Nothing is kept: `enqueue` reads shapes and types anew, so a plugin has no state."""

        def on_shape_change(self, inputs: list[Any], outputs: list[Any]) -> None:
            """See `configure_plugin`."""

        def set_tactic(self, tactic: int) -> None:
            """There is one tactic."""

        def enqueue(
            self, described: list[Any], _: list[Any], inputs: list[int], outputs: list[int], scratch: int, stream: int
        ) -> None:
            features, boxes = described[:2]
            half = features.type == trt.float16
            self.pool.launch(current_cuda(), [*inputs, *outputs], tuple(features.dims), boxes.dims[0], half, stream)

    return Plugin


def _creator_class(trt: Any, plugin: Any) -> Any:
    class Creator(trt.IPluginCreatorV3One):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.IPluginCreatorV3One.__init__(self)
            self.name, self.plugin_version, self.plugin_namespace = NAME, VERSION, NAMESPACE
            self.field_names, self._arrays = _fields(trt, dict.fromkeys(_FIELDS, 0))
            self.created = 0

        def create_plugin(self, name: str, fields: Any, phase: Any) -> Any:
            values: dict[str, Any] = {
                each.name: np.frombuffer(each.data, _FIELDS[each.name], 1).item() for each in fields
            }
            pool = RoiAlign(**values)
            self.created += 1
            return plugin(pool)

    return Creator
