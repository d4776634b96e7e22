"""A fake of ONNX Runtime's CUDA build. It tests what we ask of ONNX Runtime, and not a GPU.

It offers the CUDA provider, records the settings that it is given, and runs the real CPU provider in its place.
Like the real one, it loads cuDNN only when a graph first runs.
"""

import onnxruntime

from runtime.backends import onnx_runtime_cuda

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class FakeOnnxRuntimeCuda:
    """Stands in for the `onnxruntime` module."""

    def __init__(self):
        self.cuda_settings = []  # One for each session.
        self.output_devices = {}
        self.row_counts = set()  # Of the inputs that were bound. cuDNN plans every convolution again for each.
        self.has_cudnn = True

    def install(self, monkeypatch):
        monkeypatch.setattr(onnx_runtime_cuda, "import_onnxruntime", lambda: self)
        monkeypatch.setattr(onnx_runtime_cuda, "has_nvidia_driver", lambda: True)
        return self

    def __getattr__(self, name):
        return getattr(onnxruntime, name)

    def get_available_providers(self):
        return [CUDA, CPU]

    def preload_dlls(self):
        """There are no libraries to load."""

    def InferenceSession(self, model, options, providers, **keywords):
        session = onnxruntime.InferenceSession(model, options, [CPU], **keywords)
        if providers == [CPU]:
            return session
        self.cuda_settings.append(dict(providers[:1])[CUDA])
        session.get_providers = self.get_available_providers
        session.io_binding = lambda: _HostBinding(session, self)
        if not self.has_cudnn:
            session.run_with_iobinding = _fail_to_load_cudnn
        return session


def _fail_to_load_cudnn(binding):
    raise RuntimeError("Non-zero status code returned while running Conv node: libcudnn.so.9 cannot be opened")


class _HostBinding(onnxruntime.IOBinding):
    """Records the device that each output is meant for, and keeps it on the host."""

    def __init__(self, session, fake):
        super().__init__(session)
        self.fake = fake

    def bind_cpu_input(self, name, array):
        self.fake.row_counts.add(len(array))
        super().bind_cpu_input(name, array)

    def bind_output(self, name, device_type, device_id):
        self.fake.output_devices[name] = (device_type, device_id)
        super().bind_output(name, "cpu")
