"""One run as several processes. They all take the same steps, and process 0 keeps the files.

So what the processes do next never depends on what each of them sees on its own disk.
"""

import atexit
import contextlib
import contextvars
import functools
import importlib.util
import os
import pickle
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxlesion.errors import InputError, Stopped
from jaxlesion.runtime import progress

_DETECTED = ("auto", "slurm", "ompi", "mpi4py", "gcetpu", "gketpu", "k8s")
_NEEDED_PACKAGES = {"k8s": "kubernetes", "mpi4py": "mpi4py"}
_HEARTBEAT_SECONDS = 60
_LOST_CONTACT = re.compile(
    r"gloo|nccl|unavailable|connection (closed|reset)|deadline_exceeded", re.IGNORECASE
)
_leading = contextvars.ContextVar("leading", default=False)


def _detector(cluster: str) -> str | None:
    """JAX's name for one of `_DETECTED`."""
    if (package := _NEEDED_PACKAGES.get(cluster)) and not importlib.util.find_spec(package):
        raise InputError(f"JAXLESION_CLUSTER={cluster} needs another package: pip install {package}")
    if cluster == "k8s":
        # JAX has this detector, but has left its name empty, and gives no public list.
        from jax._src.clusters import K8sCluster

        return K8sCluster.name
    return None if cluster == "auto" else cluster


def _options() -> dict[str, Any] | None:
    """Detection asks cloud metadata servers, so it happens only when `JAXLESION_CLUSTER` asks for it."""
    cluster = os.environ.get("JAXLESION_CLUSTER", "")
    if not cluster:
        return None
    if cluster in _DETECTED:
        return {"cluster_detection_method": _detector(cluster)}
    match = re.fullmatch(r"(\d+)/(\d+)@((.+):\d+)", cluster)
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(
            f"JAXLESION_CLUSTER is {cluster!r}. It must be INDEX/COUNT@HOST:PORT, such as "
            f"0/2@127.0.0.1:8476, or one of {', '.join(_DETECTED)}."
        )
    return {
        "process_id": int(match[1]),
        "num_processes": int(match[2]),
        "coordinator_address": match[3],
        "coordinator_bind_address": match[3] if match[4] in ("127.0.0.1", "localhost", "[::1]") else None,
        "cluster_detection_method": "deactivate",
    }


@contextlib.contextmanager
def joined() -> Iterator[None]:
    """Joins the other processes, if there are any. This must come before anything touches a device."""
    options = _options()
    if options is None:
        yield
        return
    # That service would take SIGTERM from `stopping`.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(**options, heartbeat_timeout_seconds=_HEARTBEAT_SECONDS)
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"JAXLESION_CLUSTER={os.environ['JAXLESION_CLUSTER']} found no cluster to join ({error}). Start "
            "every process through the cluster's launcher, or set it to INDEX/COUNT@HOST:PORT."
        ) from error
    if jax.default_backend() != "tpu":
        # Only process 0 writes to the cache, so it may load a program that the others compile. On GPUs they
        # would wait a day for its share of the autotuning; on CPUs its collectives come in another order.
        jax.config.update("jax_enable_compilation_cache", False)
    progress.silence(not is_process_0())
    progress.say(f"{jax.process_count()} processes have joined, with {jax.device_count()} devices.")
    try:
        yield
    except Stopped:
        raise
    except BaseException as error:
        # At exit JAX waits minutes for the others, who would meanwhile wait for this one.
        atexit.register(os._exit, 2 if isinstance(error, InputError | OSError) else 1)
        if not isinstance(error, InputError | OSError) and _LOST_CONTACT.search(str(error)):
            raise SystemExit(
                "jaxlesion: contact with another process of this run was lost. What was saved is kept: "
                "start all processes again to resume."
            ) from None
        raise


def is_process_0() -> bool:
    return jax.process_index() == 0


def alone() -> bool:
    """Whether no other process takes part in the present step."""
    return jax.process_count() == 1 or _leading.get()


def take_turn() -> None:
    """Call this before a program over all hosts that does not depend on the one before it.

    An accelerator runs programs in order. A CPU runs such programs at once, and the hosts would then pair up
    the wrong collectives.
    """
    if jax.process_count() > 1 and jax.default_backend() == "cpu":
        jax.block_until_ready(jax.live_arrays())


def _padded(content: bytes, length: int) -> np.ndarray:
    # A program is compiled for each length, so there are few.
    return np.frombuffer(content.ljust(2 ** max(12, length.bit_length()), b"\0"), np.int32)


def gather[Result](value: Result) -> list[Result]:
    """Every process's value, in their order."""
    if alone():
        return [value]
    take_turn()
    content = pickle.dumps(value)
    length = int(multihost_utils.process_allgather(np.uint32(len(content))).max())
    return [
        pickle.loads(row.tobytes()) for row in multihost_utils.process_allgather(_padded(content, length))
    ]


def _broadcast(value: Any) -> Any:
    take_turn()
    content = pickle.dumps(value) if is_process_0() else b""
    length = int(multihost_utils.broadcast_one_to_all(np.uint32(len(content))))
    return pickle.loads(multihost_utils.broadcast_one_to_all(_padded(content, length)).tobytes())


def on_process_0[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Process 0 alone runs `function`, and all get its result, or its error about input or files."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if alone():
            return function(*arguments, **keywords)
        result, failure, token = None, None, _leading.set(True)
        try:
            result = function(*arguments, **keywords) if is_process_0() else None
        except (InputError, OSError) as error:
            failure = error
        finally:
            _leading.reset(token)
        shared, failure = _broadcast((result, failure))
        if failure:
            raise failure
        return shared

    return call


def require_agreement(what: str, value: object) -> None:
    each = gather(value)
    if differing := [number for number, own in enumerate(each) if own != each[0]]:
        raise InputError(f"Process {differing[0]} has other {what} than process 0. Give all hosts the same.")
