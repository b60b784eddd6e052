"""--engine ray: each worker is a detached actor with one CPU, which Ray starts again if it is lost."""

import contextlib
import logging
import os
import socket
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

import ray

from p2pmr.common import addresses as network
from p2pmr.engines.job_reference import JobReference
from p2pmr.engines.remote import CHECK_SECONDS, SILENT, RemoteEngine, host_function
from p2pmr.errors import BadInput, Refused, Unreachable
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.workers.engine import most_workers

CONNECT_SECONDS = 5
BEGIN_SECONDS = 2.0
"""If all workers have begun by then, no node needs to be asked why not."""
RESTARTS = 20
NAMESPACE = "p2pmr"
_NODE_ID = "ray.io/node-id"
_TURN = threading.RLock()
"""A process has one connection to Ray, which one job must not close under another."""


class RayEngine(RemoteEngine):
    host = "Ray node"

    def __init__(self, workers: int | None, addresses: Sequence[str]) -> None:
        self._workers, self._given = workers, addresses[0] if addresses else None
        self._connection, self._is_connected = contextlib.ExitStack(), False

    def __enter__(self) -> Self:
        if self._is_connected:
            return self
        with contextlib.ExitStack() as connection:
            connection.enter_context(_TURN)
            if not ray.is_initialized():
                _connect(self._given or os.environ.get("RAY_ADDRESS") or "auto")
                connection.callback(ray.shutdown)
            elif self._given and self._given not in ("auto", ray.get_runtime_context().gcs_address):
                raise BadInput("this program is connected to Ray already, so give no address")
            self._connection, self._is_connected = connection.pop_all(), True
        return self

    def __exit__(self, *_: object) -> None:
        self._is_connected = False
        self._connection.close()

    def size(self) -> int:
        return self._workers or sum(_cpus(node) for node in ray.nodes() if node["Alive"])

    def start(self, job: StoredJob, reference: JobReference) -> Mapping[str, str]:
        """Start the actors, and then disconnect while the job runs, since that takes a while."""
        with self:
            try:
                nodes = {n["NodeID"]: n for n in ray.nodes() if n["Alive"] and _cpus(n)}
                problems = self._start_on(nodes, job, reference)
            except ray.exceptions.RayError as error:
                raise Unreachable(f"cannot start workers on Ray: {error}") from None
        return {f"{nodes[node]['NodeManagerAddress']}/{node[:6]}": problems[node] for node in nodes}

    def _start_on(self, nodes: Mapping[str, Any], job: StoredJob, reference: JobReference) -> dict[str, str]:
        def wanted(able: Collection[str]) -> int:
            return min(self._workers or sum(_cpus(nodes[node]) for node in able) or 1, most_workers(job))

        actors = _actors(reference, "any", wanted(nodes))
        begun = _answers({actor.has_begun.remote(): n for n, actor in enumerate(actors)}, BEGIN_SECONDS)
        idle = [actor for number, actor in enumerate(actors) if begun.get(number) is not True]
        if not idle or job.phase().state != "running":
            return dict.fromkeys(nodes, "")

        check = ray.remote(num_cpus=0)(host_function("problem_with", reference))  # a busy node answers too
        asked = {check.options(label_selector={_NODE_ID: node}).remote(): node for node in nodes}
        problems = dict.fromkeys(nodes, SILENT)
        problems |= _answers(asked, CHECK_SECONDS)
        if unable := [node for node in nodes if problems[node]]:
            for actor in idle:
                ray.kill(actor)
            if able := nodes.keys() - unable:
                elsewhere = {_NODE_ID: f"!in({','.join(unable)})"}
                _actors(reference, "fit", wanted(able) - len(actors) + len(idle), label_selector=elsewhere)
        return problems


def _connect(address: str) -> None:
    try:
        if address != "auto":  # Ray would keep trying for minutes
            socket.create_connection(network.parse(address.removeprefix("ray://")), CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR, configure_logging=False, log_to_driver=False)
    except OSError as error:
        if type(error).__name__ == "AuthenticationError":  # which older versions of Ray lack
            raise Refused(f"Ray at {address} refused access: {error}") from None
        why = error.strerror or " ".join(str(error).split()).partition(". ")[0]
        raise Unreachable(f"cannot reach Ray at {address}: {why}; see --address") from None
    except RuntimeError as error:  # how Ray turns down another version of Python or of itself
        raise Refused(f"cannot use Ray at {address}: {' '.join(str(error).split())}") from None


def _cpus(node: Mapping[str, Any]) -> int:
    return int(node["Resources"].get("CPU", 0))


def _actors(reference: JobReference, kind: str, count: int, **options: Any) -> list[Any]:
    """Start workers as actors. They are named, so that asking twice starts them once."""
    worker = ray.remote(num_cpus=1, max_restarts=RESTARTS, scheduling_strategy="SPREAD", **options)(
        _worker_class(host_function("serve", reference))
    )
    lasting = {"lifetime": "detached", "namespace": NAMESPACE, "get_if_exists": True}
    names = (f"{reference.job}/{reference.id}/{kind}/{number}" for number in range(count))
    return [worker.options(name=name, **lasting).remote() for name in names]


def _answers(asked: Mapping[Any, Any], seconds: float) -> dict[Any, Any]:
    """Return the results that come in time, by each call's subject. An error gives its last line."""
    found = {}
    for call in ray.wait(list(asked), num_returns=len(asked), timeout=seconds)[0] if asked else ():
        try:
            found[asked[call]] = ray.get(call)
        except ray.exceptions.RayError as error:
            found[asked[call]] = str(error).strip().rpartition("\n")[2]
    return found


def _worker_class(serve: Callable[..., str]) -> Any:
    """Return the class of an actor. It is made here so that it is pickled by value."""

    class P2pmrWorker:
        def __init__(self) -> None:
            """Begin the work, since Ray calls only this when it restarts an actor."""
            self._begun, me = threading.Event(), ray.get_runtime_context().current_actor

            def work() -> None:
                try:
                    if problem := serve(1, None, self._begun.set):
                        logging.getLogger("p2pmr").warning("%s", problem)
                finally:
                    ray.kill(me)

            threading.Thread(target=work, daemon=True).start()

        def has_begun(self) -> bool:
            return self._begun.wait()

    return P2pmrWorker
