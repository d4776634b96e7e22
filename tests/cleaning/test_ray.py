"""The dataset job on a real, local Ray, and what it asks of a cluster."""

import contextlib
import ipaddress
import os
import pickle
import subprocess
import time
from unittest.mock import MagicMock

import psutil
import pytest
from fake_onnxruntime_cuda import FakeOnnxRuntimeCuda
from shapes import write_formats

from runtime import BackendError, InputError, Refiner, refine_dataset
from runtime.cleaning import ray_workers


@pytest.mark.slow
def test_two_workers_of_which_one_is_killed_give_the_same_boxes_and_listen_on_loopback(executable, tmp_path):
    path = write_formats(tmp_path / "set", 100)[0]["COCO"]
    # An actor waits at this image, which is a pipe.
    gate, picture = tmp_path / "set/images/train/40.png", (tmp_path / "set/images/train/40.png").read_bytes()
    expected = refine_dataset(path, out=tmp_path / "plain.json", prior="loose").out.read_bytes()
    gate.unlink()
    os.mkfifo(gate)
    command = [executable, "refine-dataset", path, "--out", tmp_path / "ray.json", "--prior", "loose", "--ray"]
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    environment["RAY_worker_niceness"] = "0"  # Or other tests would starve the workers.
    with subprocess.Popen([*command, "--workers", "2"], env=environment, stdout=subprocess.PIPE) as job:
        try:
            with open_once_read(gate, job):
                family = psutil.Process(job.pid).children(recursive=True)
                addresses = {each.laddr.ip for one in family for each in listening(one)}
                busy = next(each for each in family if holds(each, gate))
                (tmp_path / "whole.png").write_bytes(picture)
                (tmp_path / "whole.png").replace(gate)
                busy.kill()
                time.sleep(0.2)  # It must be dead before the pipe closes, or it would read an empty image.
            job.communicate(timeout=200)
        finally:
            job.kill()
    assert job.returncode == 0
    assert (tmp_path / "ray.json").read_bytes() == expected
    assert addresses
    assert all(ipaddress.ip_address(each.removeprefix("::ffff:")).is_loopback for each in addresses), addresses


@pytest.fixture
def submit(monkeypatch):
    """Starts a job of ten blocks on a mock of a running cluster. Returns the arguments that Ray gets for the actors."""

    def submit(refiner, resources, workers=None):
        ray = MagicMock(**{"cluster_resources.return_value": resources, "data.ActorPoolStrategy": dict})
        monkeypatch.setattr(ray_workers, "import_ray", lambda: ray)
        list(ray_workers.examine_on_ray(refiner, None, [None] * 160, workers))
        return ray.data.from_items.return_value.map.call_args.kwargs

    monkeypatch.delenv("TIGHTBOX_RAY_GPUS", raising=False)
    return submit


def sent_settings(asked):
    return pickle.loads(asked["fn_constructor_args"][0])[0]


def test_workers_get_device_0_and_the_backend_that_auto_chose(submit, one_stage, monkeypatch):
    on_cpu = Refiner(one_stage.bundle.folder, threads=1)
    asked = submit(on_cpu, {"CPU": 4, "GPU": 2})
    assert (sent_settings(asked)["backend"], asked["num_gpus"]) == (on_cpu.backend, 0)
    FakeOnnxRuntimeCuda().install(monkeypatch)
    asked = submit(Refiner(one_stage.bundle.folder, "onnxruntime-cuda", 1, device=1), {"CPU": 4, "GPU": 2})
    assert (sent_settings(asked)["device"], asked["num_gpus"], asked["compute"]["max_size"]) == (0, 1, 2)


def test_a_head_with_no_gpu_can_ask_for_gpu_workers_which_must_then_use_one(submit, one_stage, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("TIGHTBOX_RAY_GPUS", "0.25")
    asked = submit(Refiner(one_stage.bundle.folder, threads=1), {"CPU": 16, "GPU": 2})
    assert (sent_settings(asked)["backend"], asked["num_gpus"], asked["compute"]["max_size"]) == ("auto", 0.25, 8)
    with pytest.raises(BackendError, match="reserved a GPU, but no GPU backend works"):
        ray_workers._Examiner(*asked["fn_constructor_args"])
    for value, words in {
        "1": "does not fit the onnxruntime backend",
        "half": "from 0 to 1",
        "2": "from 0 to 1",
    }.items():
        monkeypatch.setenv("TIGHTBOX_RAY_GPUS", value)
        with pytest.raises(InputError, match=words):
            submit(one_stage, {"CPU": 16, "GPU": 2})


@pytest.mark.parametrize(("cpus", "workers", "sizes"), [(0, None, (1, 10)), (0, 4, (1, 4)), (2, 4, (2, 4))])
def test_a_cluster_that_is_too_small_is_asked_to_grow(submit, one_stage, caplog, cpus, workers, sizes):
    assert tuple(submit(one_stage, {"CPU": cpus}, workers)["compute"].values()) == sizes
    assert "only if the cluster adds machines" in caplog.text


def open_once_read(pipe, job):
    for _ in range(2000):
        assert job.poll() is None
        with contextlib.suppress(OSError):
            return open(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "wb")
        time.sleep(0.1)
    raise AssertionError("no worker came to the image")


def holds(process, path):
    time.sleep(0.05)
    with contextlib.suppress(OSError):
        return any(os.readlink(each) == str(path) for each in os.scandir(f"/proc/{process.pid}/fd"))


def listening(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        yield from (each for each in process.net_connections() if each.status == psutil.CONN_LISTEN)
