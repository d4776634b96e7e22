"""The fakes could accept a name that the real libraries lack. These tests check our names against the real bindings."""

import ast

import tensorrt_lean_bindings as lean
from cuda.bindings import driver as real_driver
from cuda.bindings import nvrtc
from fake_tensorrt import FakeContext, FakeEngine, FakeRuntimeCache, FakeRuntimeConfig

from runtime.gpu.tensorrt_api import import_tensorrt

trt = import_tensorrt(rtx_only=True)


def test_every_cuda_name_that_we_call_exists(root):
    nodes = [node for path in (root / "runtime/gpu").glob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    words = {getattr(node, "attr", None) or getattr(node, "value", None) for node in nodes}
    names = [word for word in words if isinstance(word, str) and word.isidentifier()]
    calls = [name for name in names if (name[:2] == "cu" and name[2].isupper()) or name.startswith("nvrtc")]
    assert len(calls) > 30
    assert [name for name in calls if not hasattr(real_driver, name) and not hasattr(nvrtc, name)] == []


def test_every_tensorrt_name_that_we_call_exists():
    """The backend can call only what the fakes have, so it is enough that those are real."""
    fakes = {"ICudaEngine": FakeEngine, "IExecutionContext": FakeContext}
    fakes |= {"IRuntimeConfig": FakeRuntimeConfig, "IRuntimeCache": FakeRuntimeCache}
    used = {name: {each for each in vars(fake) if not each.startswith("_")} for name, fake in fakes.items()}
    used["Runtime"] = {"deserialize_cuda_engine"}
    only_rtx = {"cuda_graph_strategy", "create_runtime_cache", "set_runtime_cache", *used["IRuntimeCache"]}
    for name, members in used.items():
        assert members
        assert members <= set(dir(getattr(trt, name)))
        assert members - only_rtx <= set(dir(getattr(lean, name, None)))
