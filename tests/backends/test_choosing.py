"""Which backend is opened. The choice follows from what each backend states, whatever its name."""

from importlib.metadata import entry_points

import pytest

from runtime import BackendError, InputError, Refiner, backends, doctor
from runtime.backends import CPU_BACKEND, Backend, NamedBackend, Options
from runtime.cli.main import run
from runtime.gpu import has_nvidia_driver

needs_no_gpu = pytest.mark.skipif(has_nvidia_driver(), reason="this machine has an NVIDIA driver")


class OwnBackend(Backend):
    """The least that an app's own backend must define: `name`, `run` and `download`."""

    name = "own"

    def __init__(self, wrapped):
        self.wrapped = wrapped

    def run(self, graph, **inputs):
        return self.wrapped.run(graph, **inputs)

    def download(self, tensor):
        return self.wrapped.download(tensor)


class NewBackend(OwnBackend, NamedBackend):
    """A backend as a contributor would add it to the registry."""

    name = "new"

    def __init__(self, bundle, options):
        super().__init__(CPU_BACKEND(bundle, options))
        self.precision = options.precision or self.precision


@pytest.fixture
def register(monkeypatch):
    """Makes the registry hold a `NewBackend` with these attributes, and then the CPU's."""

    def register(**attributes):
        registry = {each.name: each for each in (type("Variant", (NewBackend,), attributes), CPU_BACKEND)}
        for module in (backends, doctor):
            monkeypatch.setattr(module, "BACKENDS", registry)

    return register


@pytest.fixture
def model(one_stage):
    return one_stage.bundle.folder


def test_an_apps_own_backend_needs_only_a_name_and_two_methods(refiner, photo, rough):
    own = Refiner(backend=OwnBackend(CPU_BACKEND(refiner.bundle, Options(threads=1))))
    assert (own.backend, own.device_type, own.precision) == ("own", "cpu", "fp32")
    assert own.refine(photo, rough).boxes.tolist() == refiner.refine(photo, rough).boxes.tolist()


def test_a_new_backend_is_found_by_name_by_auto_and_by_the_doctor(register, model):
    register()
    assert Refiner(model, "new").backend == Refiner(model).backend == "new"
    assert doctor.examine(model)["backends"]["new"]["works"]


def test_auto_skips_an_unavailable_backend_without_a_warning(register, model, caplog):
    register(is_available=classmethod(lambda cls: False))
    assert (Refiner(model).backend, caplog.text) == ("onnxruntime", "")


def test_auto_skips_a_backend_with_wrong_results_and_says_so(register, model, caplog):
    register(download=lambda self, tensor: self.wrapped.download(tensor) + 9)
    assert Refiner(model).backend == "onnxruntime"
    assert "Skipping the new backend" in caplog.text
    assert "px off" in doctor.examine(model)["backends"]["new"]["cause"]


def test_auto_does_not_try_tensorrt_a_second_time_without_the_plugin(monkeypatch, model, caplog):
    def fail(self, bundle, options):
        raise BackendError("the driver is too old")

    monkeypatch.setattr(backends.TensorRtBackend, "is_available", classmethod(lambda cls: True))
    monkeypatch.setattr(backends.TensorRtBackend, "__init__", fail)
    Refiner(model)
    assert caplog.text.count("the driver is too old") == 1


def test_a_precision_selects_the_backend_that_has_it_and_never_falls_back(register, model):
    register(precisions=("fp16", "fp32"))
    assert Refiner(model, precision="fp16").precision == "fp16"
    with pytest.raises(InputError, match=r"onnxruntime backend does not support precision='fp16'.*choose new"):
        Refiner(model, "onnxruntime", precision="fp16")

    def fail(self, bundle, options):
        raise BackendError("its library is missing")

    register(precisions=("fp16", "fp32"), __init__=fail)
    with pytest.raises(BackendError, match="its library is missing"):
        Refiner(model, precision="fp16")


def test_a_device_number_selects_a_gpu_backend_and_never_the_cpu(register, model):
    register(device_type="cuda")
    assert Refiner(model, device=1).device_type == "cuda"
    register(device_type="cpu")
    with pytest.raises(BackendError, match="device=1 names a GPU, but"):
        Refiner(model, device=1)
    with pytest.raises(InputError, match="new runs on the CPU"):
        Refiner(model, "new", device=1)


@pytest.mark.parametrize("backend", ["onnxruntime", "onnxruntime-cuda"])
@pytest.mark.parametrize("option", [{"precision": "fp16"}, {"engines": "engines"}, {"device": "pycuda"}])
def test_tensorrts_options_are_refused_by_the_others(backend, option):
    with pytest.raises(InputError, match=f"does not support {next(iter(option))}.*choose tensorrt"):
        Refiner(backend=backend, **option)


@needs_no_gpu
@pytest.mark.parametrize(
    "settings", [{"backend": "tensorrt"}, {"backend": "onnxruntime-cuda"}, {"precision": "fp16"}, {"device": 1}]
)
def test_with_no_gpu_a_request_for_one_raises(settings):
    with pytest.raises(BackendError, match="there is no NVIDIA driver"):
        Refiner(**settings)


@needs_no_gpu
def test_with_no_gpu_auto_is_the_cpu_without_a_warning(model, caplog):
    assert (Refiner(model).backend, caplog.text) == ("onnxruntime", "")


@needs_no_gpu
@pytest.mark.slow
def test_with_no_gpu_the_commands_say_what_is_missing(tightbox, photo_file):
    tightbox("refine", photo_file, "--box", "1,2,30,40", "--backend", "tensorrt", fails="no NVIDIA driver")
    tightbox("build", fails="--sm 89")


@needs_no_gpu
@pytest.mark.parametrize("name", ["refine", "propose", "discover", "detect", "calibrate", "refine-dataset", "evaluate"])
def test_every_command_that_runs_a_model_passes_on_the_device_and_the_engines(name, root, capsys):
    image, annotations = root / "examples/data/images/astronaut.jpg", root / "examples/data/annotations.json"
    arguments = {
        "refine": [image, "--box", "1,2,30,40"],
        "detect": [image, "--model", root / "tests/stored/v3/detector/bundle"],
        "calibrate": [annotations],
        "refine-dataset": [annotations, "--dry-run"],
        "evaluate": ["--data", annotations],
    }.get(name, [image])
    command = entry_points(group="tightbox.commands")[name].load()
    for option, words in {"--device": "device=1 names a GPU", "--engines": "does not support engines"}.items():
        assert run(command, [*map(str, arguments), "--backend", "onnxruntime", option, "1"]) == 1
        assert words in capsys.readouterr().err
