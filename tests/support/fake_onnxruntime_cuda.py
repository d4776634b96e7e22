"""A fake of ONNX Runtime's CUDA build. It tests what we ask of ONNX Runtime, and not a GPU.

It offers the CUDA provider, records the settings that it is given, and runs the real CPU provider in its place.
"""

import onnxruntime

from runtime.backends import onnx_runtime_cuda

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class FakeOnnxRuntimeCuda:
    """Stands in for the `onnxruntime` module."""

    def __init__(self):
        self.cuda_settings = []  # One for each session.
        self.output_devices = {}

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
        session.io_binding = lambda: _HostBinding(session, self.output_devices)
        return session


class _HostBinding(onnxruntime.IOBinding):
    """Records the device that each output is meant for, and keeps it on the host."""

    def __init__(self, session, output_devices):
        super().__init__(session)
        self.output_devices = output_devices

    def bind_output(self, name, device_type, device_id):
        self.output_devices[name] = (device_type, device_id)
        super().bind_output(name, "cpu")
