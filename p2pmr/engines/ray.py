"""--engine ray: each worker is a detached actor with one CPU, which Ray starts again if it is lost."""

import contextlib
import logging
import os
import socket
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import ray

from p2pmr import addresses as network
from p2pmr.bulk.ledger import Ledger
from p2pmr.engines.order import Order
from p2pmr.engines.remote import CHECK_SECONDS, RemoteEngine, errand, most_workers
from p2pmr.errors import BadInput, Unreachable

CONNECT_SECONDS = 5
NAMESPACE = "p2pmr"
RESTARTS = 20
_NODE_ID = "ray.io/node-id"


class RayEngine(RemoteEngine):
    host = "Ray node"

    def __init__(self, workers: int | None, addresses: Sequence[str]) -> None:
        self._workers, self._given = workers, addresses[0] if addresses else None
        self._own = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if ray.is_initialized():
            if self._given and self._given not in ("auto", (used := ray.get_runtime_context().gcs_address)):
                raise BadInput(f"this program is connected to Ray at {used} already; give no address")
            return self
        address = self._given or os.environ.get("RAY_ADDRESS") or "auto"
        try:
            if address != "auto":  # Ray would keep trying for minutes
                where = network.parse(address.removeprefix("ray://"))
                socket.create_connection((where.host, where.port), CONNECT_SECONDS).close()
            ray.init(address, logging_level=logging.ERROR, configure_logging=False, log_to_driver=False)
        except OSError as error:
            why = error.strerror or str(error).partition(".")[0]
            raise Unreachable(f"cannot reach Ray at {address}: {why}; see --address") from None
        self._own.callback(ray.shutdown)
        return self

    def __exit__(self, *_: object) -> None:
        self._own.close()

    def start(self, job: Ledger, order: Order) -> Mapping[str, str]:
        try:
            nodes = {n["NodeID"]: n for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU", 0) >= 1}
            problems = _problems(list(nodes), order)
            unfit = [node for node in nodes if problems[node]]
            if len(unfit) < len(nodes) or not nodes:
                cpus = sum(int(nodes[node]["Resources"]["CPU"]) for node in nodes if node not in unfit)
                actor = ray.remote(_worker_class(errand("serve", order))).options(
                    num_cpus=1,
                    lifetime="detached",
                    max_restarts=RESTARTS,
                    namespace=NAMESPACE,
                    get_if_exists=True,
                    scheduling_strategy="SPREAD",
                    label_selector={_NODE_ID: f"!in({','.join(unfit)})"} if unfit else None,
                )
                for number in range(min(self._workers or cpus or 1, most_workers(job))):
                    actor.options(name=f"{job.id}/{order.id}/{number}").remote()
        except ray.exceptions.RayError as error:
            raise Unreachable(f"cannot start workers on Ray: {error}") from None
        return {f"{nodes[node]['NodeManagerAddress']}/{node[:6]}": problems[node] for node in nodes}


def _problems(nodes: Sequence[str], order: Order) -> dict[str, str]:
    """Asked with no CPU, so that a busy node answers too."""
    check = ray.remote(errand("problem_with", order))
    asked = {check.options(num_cpus=0, label_selector={_NODE_ID: node}).remote(): node for node in nodes}
    problems = dict.fromkeys(nodes, f"it did not answer in {CHECK_SECONDS:g} s")
    for answer in ray.wait(list(asked), num_returns=len(asked), timeout=CHECK_SECONDS)[0] if asked else ():
        try:
            problems[asked[answer]] = ray.get(answer)
        except ray.exceptions.RayError as error:
            problems[asked[answer]] = str(error).strip().rpartition("\n")[2]
    return problems


def _worker_class(serve: Callable[..., str]) -> Any:
    class P2pmrWorker:
        """It works from its constructor, since that is all that Ray calls when it starts an actor again."""

        def __init__(self) -> None:
            import threading

            me = ray.get_runtime_context().current_actor

            def work() -> None:
                try:
                    if problem := serve(1):
                        logging.getLogger("p2pmr").warning("%s", problem)
                finally:
                    ray.kill(me)

            threading.Thread(target=work, daemon=True).start()

    return P2pmrWorker
