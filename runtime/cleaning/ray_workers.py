"""The same work on Ray Data, with one `Refiner` in each actor."""

from __future__ import annotations

import logging
import math
import os
import pickle
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..errors import BackendError, InputError, one_line, require_extra
from ..refiner import Refiner
from .plan import Plan
from .worker import Finding, Task, examine

logger = logging.getLogger("tightbox")
_BLOCK = 16  # Images that an actor takes at once, and that are done again if it dies.
_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_BACKEND_LOG_LEVEL": "fatal",
    # Despite its name, this is the switch on every system. Without it Ray listens on the network.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Ray asks the clouds' metadata servers where it runs, even with reporting off. With no usable proxy, it cannot.
    "http_proxy": "http://",
    "no_proxy": "localhost,127.0.0.1",
}


class _Examiner:
    """Only our own objects are pickled, between our own processes. Arrow columns could not hold them."""

    def __init__(self, job: bytes, gpus: float) -> None:
        settings, self._plan = pickle.loads(job)
        self._refiner = Refiner(**settings)
        if gpus and self._refiner.device_type == "cpu":
            raise BackendError(
                "a worker has reserved a GPU, but no GPU backend works there; run 'tightbox doctor' on it"
            )

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        tasks: list[Task] = pickle.loads(row["tasks"])
        return {"findings": pickle.dumps([examine(self._refiner, self._plan, task) for task in tasks])}


def import_ray() -> Any:
    with require_extra("ray"):
        import ray
        import ray.data
    return ray


def examine_on_ray(
    refiner: Refiner, plan: Plan, tasks: Sequence[Task], workers: int | None
) -> Generator[Finding, None, None]:
    """In any order. Ray starts an actor again if it dies, and repeats its work."""
    ray = import_ray()
    blocks = [{"tasks": pickle.dumps(tasks[at : at + _BLOCK])} for at in range(0, len(tasks), _BLOCK)]
    gpus = _gpus_per_worker(refiner)
    job = pickle.dumps((_worker_settings(refiner, gpus), plan))
    with _connected(ray) as is_private:
        needs: dict[str, float] = {"CPU": refiner.threads} | ({"GPU": gpus} if gpus else {})
        fewest, most = _pool_size(ray.cluster_resources(), needs, workers, len(blocks), can_grow=not is_private)
        rows = ray.data.from_items(blocks, override_num_blocks=len(blocks))
        rows.context.enable_progress_bars = False
        rows = rows.map(
            _Examiner,
            fn_constructor_args=(job, gpus),
            compute=ray.data.ActorPoolStrategy(min_size=fewest, max_size=most),
            num_cpus=refiner.threads,
            num_gpus=gpus,
        )
        try:
            for row in rows.iter_rows():
                yield from pickle.loads(row["findings"])
        except ray.exceptions.RayError as error:
            last = str(error).strip().rpartition("\n")[2]
            raise BackendError(
                f"the job failed on Ray ({last:.300}); every machine needs tightbox, the bundle and the images at the "
                "same paths, and the same command then resumes"
            ) from error


def _gpus_per_worker(refiner: Refiner) -> float:
    stated = os.environ.get("TIGHTBOX_RAY_GPUS")
    if not stated:
        return float(refiner.device_type != "cpu")
    try:
        gpus = float(stated)
    except ValueError:
        gpus = math.nan
    if not 0 <= gpus <= 1:
        raise InputError(f"TIGHTBOX_RAY_GPUS must be a number from 0 to 1, such as 0.25, not {stated!r}")
    return gpus


def _worker_settings(refiner: Refiner, gpus: float) -> dict[str, Any]:
    """The arguments of a worker's `Refiner`. Ray shows a worker only its own GPU, which is then number 0."""
    settings = {**refiner._settings, "device": 0}
    is_auto = settings["backend"] == "auto"
    if bool(gpus) == (refiner.device_type != "cpu"):
        # Left to choose, a worker might fall back to the CPU, or take a GPU that it has not reserved.
        return settings | {"backend": refiner.backend, "precision": refiner.precision} if is_auto else settings
    if gpus and is_auto:  # There is no GPU here, so the workers choose among the backends that they have.
        return settings
    raise InputError(
        f"TIGHTBOX_RAY_GPUS={gpus:g} does not fit the {refiner.backend} backend; unset it, or choose another backend"
    )


def _pool_size(
    resources: dict[str, float], needs: dict[str, float], workers: int | None, blocks: int, can_grow: bool
) -> tuple[int, int]:
    """The fewest and the most workers. A cluster that scales adds machines for those that do not fit yet."""
    room = int(min(resources.get(name, 0) / amount for name, amount in needs.items()))
    if (workers or 1) > room:
        shortage = f"Ray has room for {room} workers that each need {needs}"
        if not can_grow:
            raise BackendError(f"{shortage}; ask for fewer, or set RAY_ADDRESS to a larger cluster")
        logger.warning("%s. The rest will start only if the cluster adds machines.", shortage)
    most = min(workers or room or blocks, blocks)
    return min(max(room, 1), most), most


@contextmanager
def _connected(ray: Any) -> Iterator[bool]:
    """The app's own Ray, or the cluster in $RAY_ADDRESS, or else a private one for this run, which gives True."""
    if ray.is_initialized():
        yield False
        return
    is_private = os.environ.get("RAY_ADDRESS", "local") == "local"
    try:
        if not is_private:
            ray.init(logging_level=logging.ERROR, log_to_driver=False)
        else:
            with _privately(ray):
                ray.init("local", include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ValueError) as error:
        raise BackendError(f"Ray does not start ({one_line(error)}); check RAY_ADDRESS, or do without Ray") from error
    log = logging.getLogger("ray.data")
    level = log.level
    log.setLevel(logging.CRITICAL)  # Its failures reach us as exceptions, and the rest would break the progress bar.
    try:
        yield is_private
    finally:
        ray.shutdown()
        log.setLevel(level)


@contextmanager
def _privately(ray: Any) -> Iterator[None]:
    """The processes that start meanwhile keep these settings, and ours gets its own back."""
    constants = ray._private.ray_constants  # This process read its switch when it imported Ray.
    earlier, clustered = {name: os.environ.get(name) for name in _PRIVATE}, constants.ENABLE_RAY_CLUSTER
    os.environ.update(_PRIVATE)
    constants.ENABLE_RAY_CLUSTER = False
    try:
        yield
    finally:
        constants.ENABLE_RAY_CLUSTER = clustered
        for name, value in earlier.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})
