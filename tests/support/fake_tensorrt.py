"""A fake of TensorRT's runtime, which cannot load an engine without a GPU. It tests our call order, not TensorRT.

It is given real engines. In their place it runs the graphs that they were built from, in ONNX Runtime, on the fake
driver's memory, and it takes as much device memory as the real builder said that they need. Like the real one, it fails
by returning False or None. Its methods' names are the real classes' own.
"""

import hashlib
import json
from collections import Counter
from functools import cache, wraps
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime

from runtime import build_engines
from runtime.backends.onnx_runtime import session_options
from runtime.gpu import executor
from runtime.gpu.engines import Engines
from runtime.gpu.onnx_passes import for_engine
from runtime.gpu.profiles import profiles
from runtime.gpu.tensorrt_api import import_tensorrt, logger_of


@cache
def shipped_engines():
    """The folder in the cache that holds the shipped bundle's fp32 engines for the fake GPU. They are built once."""
    return build_engines(precision="fp32", sm=89)[0].parent


def install_fake_tensorrt(monkeypatch, driver, *bundles):
    """Make the TensorRT backend run on fakes, and return the `FakeRuntime` of each bundle."""
    trt = import_tensorrt(rtx_only=True)
    runtimes = {bundle.folder: FakeRuntime(trt, driver) for bundle in bundles}
    sources = {}

    def noting_sources(method):
        @wraps(method)
        def call(engines, *arguments):
            found = method(engines, *arguments)
            sources.update({hashlib.sha256(data).digest(): (engines, graph) for graph, data in found.items()})
            return found

        return call

    def deserialize(data):
        engines, graph = sources[hashlib.sha256(data).digest()]
        return runtimes[engines.bundle.folder]._load(engines, graph)

    for name in ("read", "build"):
        monkeypatch.setattr(Engines, name, noting_sources(getattr(Engines, name)))
    monkeypatch.setattr(executor, "import_tensorrt", lambda: trt)
    monkeypatch.setattr(trt, "Runtime", lambda logger: SimpleNamespace(deserialize_cuda_engine=deserialize))
    return list(runtimes.values())


class FakeRuntime:
    """The faults to give one bundle's engines, and a record of what was done with them."""

    def __init__(self, trt, driver):
        self.trt, self.driver = trt, driver
        self.refusals = 0  # How many engines it will refuse to load.
        self.broken = False  # Whether its engines give wrong outputs.
        self.repeats_outputs = False  # Whether to save time by giving the first outputs again for the same shapes.
        self.enqueue_error = None  # An error that each run logs, although it returns True.
        self.executions = Counter()  # The runs of each graph, apart from replays of a CUDA graph of ours.
        self.contexts = Counter()  # The execution contexts that were created for each graph.
        self.compilations = 0  # The contexts whose kernels were in no runtime cache.
        self.native_captures = 0  # The CUDA graphs that TensorRT-RTX captured by itself.
        self.first_outputs = {}
        self.alive = 0  # Engines and contexts.
        self.unsafe_destructions = []

    def fail(self, message, result):
        logger_of(self.trt).log(self.trt.ILogger.ERROR, message)
        return result

    def _load(self, engines, graph):
        has_plugin = self.trt.get_plugin_registry().get_creator("TightboxRoiAlign", "1", "tightbox")
        if not self.driver.stack or (engines.plugin and not has_plugin):
            return self.fail("no context, or no plugin", None)
        if self.refusals:
            self.refusals -= 1
            return self.fail("the engine is for another device", None)
        return FakeEngine(self, engines, graph)


class _OnDevice:
    """An object that holds device memory. It must be destroyed with its CUDA context current, and its work done."""

    def _occupy(self, runtime, size):
        self.runtime, self._size, self.pending = runtime, size, []
        runtime.alive += 1
        runtime.driver.account(size)

    def __del__(self):
        self.runtime.alive -= 1
        self.runtime.driver.account(-self._size)
        if not self.runtime.driver.stack or self.pending:
            self.runtime.unsafe_destructions.append(type(self).__name__)


class FakeEngine(_OnDevice):
    def __init__(self, runtime, engines, graph):
        self._figures = json.loads(engines.path(graph).with_suffix(".json").read_bytes())["device_bytes"]
        self._occupy(runtime, self._figures["weights"])
        self.graph, self.profiles = graph, profiles(engines.bundle)[graph]
        model = for_engine(engines.bundle.read_graph(graph), engines.precision, engines.plugin)
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), session_options(threads=1))
        self.inputs, self.outputs = ([each.name for each in group] for group in (model.graph.input, model.graph.output))
        self.dtypes = {
            each.name: onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type)
            for each in (*model.graph.input, *model.graph.output)
        }
        self.output_shapes = {}

    @property
    def device_memory_size_v2(self):
        return self._figures["scratch"]

    @property
    def num_optimization_profiles(self):
        return len(self.profiles)

    def get_tensor_profile_shape(self, name, profile):
        return list(map(self.runtime.trt.Dims, self.profiles[profile][name]))

    def get_tensor_dtype(self, name):
        return getattr(self.runtime.trt, self.dtypes[name].name)

    def create_runtime_config(self):
        return FakeRuntimeConfig(self.runtime.trt)

    def create_execution_context(self, config=None):
        return FakeContext(self, config or self.create_runtime_config())


class FakeRuntimeConfig:
    __slots__ = ("_cache", "_strategy", "cuda_graph_strategy")

    def __init__(self, trt):
        self._cache, self._strategy = FakeRuntimeCache(), trt.ExecutionContextAllocationStrategy.STATIC
        self.cuda_graph_strategy = trt.CudaGraphStrategy.DISABLED

    def set_execution_context_allocation_strategy(self, strategy):
        self._strategy = strategy

    def create_runtime_cache(self):
        return FakeRuntimeCache()

    def set_runtime_cache(self, cache):
        self._cache = cache
        return True


class FakeRuntimeCache:
    def __init__(self):
        self.kernels = set()

    def serialize(self):
        return memoryview("\n".join(["kernels", *sorted(self.kernels)]).encode())

    def deserialize(self, blob):
        header, *kernels = bytes(blob).decode().split("\n")
        self.kernels.update(kernels if header == "kernels" else [])
        return header == "kernels"


class FakeContext(_OnDevice):
    def __init__(self, engine, config):
        self.engine, self.kernels = engine, config._cache.kernels
        self.has_scratch = config._strategy.name != "USER_MANAGED"
        self.captures = config.cuda_graph_strategy.name == "WHOLE_GRAPH_CAPTURE"
        self._occupy(engine.runtime, engine.device_memory_size_v2 * self.has_scratch)
        self.runtime.contexts[engine.graph] += 1
        self.runtime.compilations += engine.graph not in self.kernels
        self.kernels.add(engine.graph)
        self.profile, self.shapes, self.addresses, self.has_run = engine.profiles[0], {}, {}, False

    @property
    def active_optimization_profile(self):
        return self.engine.profiles.index(self.profile)

    def set_optimization_profile_async(self, profile, stream):
        self.profile, self.shapes, self.addresses = self.engine.profiles[profile], {}, {}
        return True

    def set_device_memory(self, pointer, size):
        self.has_scratch = len(self.runtime.driver.memory[pointer]) >= size >= self.engine.device_memory_size_v2

    def set_input_shape(self, name, shape):
        smallest, _, largest = self.profile[name]
        if not all(low <= each <= high for low, each, high in zip(smallest, shape, largest, strict=True)):
            return self.runtime.fail(f"{shape} is outside the profile", False)
        self.shapes[name], self.has_run = tuple(shape), False
        return True

    def get_tensor_shape(self, name):
        engine, key = self.engine, tuple(map(self.shapes.get, self.engine.inputs))
        if name in engine.inputs:
            return self.shapes[name]
        if key not in engine.output_shapes:
            ones = {each: np.ones(self.shapes[each], engine.dtypes[each]) for each in engine.inputs}
            engine.output_shapes[key] = [each.shape for each in engine.session.run(None, ones)]
        return engine.output_shapes[key][engine.outputs.index(name)]

    def set_tensor_address(self, name, pointer):
        self.addresses[name] = pointer
        return pointer in self.runtime.driver.memory

    def execute_async_v3(self, stream):
        runtime, driver, engine = self.runtime, self.runtime.driver, self.engine
        if not driver.stack or not self.has_scratch or set(self.addresses) != set(engine.dtypes):
            return runtime.fail("no context, no scratch memory, or a tensor with no address", False)
        if set(self.pending) - {stream}:
            return runtime.fail("the context is still running on another stream", False)
        if stream in driver.capturing and not self.has_run:
            return runtime.fail("captured before a run with these shapes", False)
        if self.captures and not self.has_run:
            runtime.native_captures += 1
            driver._cuStreamBeginCapture(stream, None)
            if driver._cuStreamEndCapture(stream) != []:
                return runtime.fail("the capture was invalidated", False)
        self.has_run = True
        self.kernels.add(f"{engine.graph} for {self.shapes}")  # TensorRT-RTX specialises its kernels to each shape.
        runtime.executions[engine.graph] += 1
        bound = {name: (at, self.get_tensor_shape(name), engine.dtypes[name]) for name, at in self.addresses.items()}
        if driver.enqueue(stream, _job(runtime, engine.session, engine.inputs, engine.outputs, bound)):
            return runtime.fail("the capture was invalidated", False)
        if stream not in driver.capturing:
            self.pending.append(stream)
            driver.enqueue(stream, self.pending.pop)
        return runtime.fail(runtime.enqueue_error, True) if runtime.enqueue_error else True


def _job(runtime, session, inputs, outputs, bound):
    """One run. Like work on a real stream, it keeps neither the engine nor the context alive."""

    def execute():
        arrays = {name: runtime.driver.array(*each) for name, each in bound.items()}
        assert np.isfinite(arrays.get("boxes", 0)).all(), "GridSample does not promise to take any coordinates"
        key = tuple((name, each.shape) for name, each in arrays.items())
        results = runtime.first_outputs.get(key) or session.run(None, {name: arrays[name] for name in inputs})
        if runtime.repeats_outputs:
            runtime.first_outputs[key] = results
        for name, each in zip(outputs, results, strict=True):
            arrays[name][...] = each[..., ::-1] if runtime.broken else each

    return execute
