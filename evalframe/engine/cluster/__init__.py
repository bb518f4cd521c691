"""Choosing where tasks run, and starting and stopping a cluster safely."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from evalframe.engine.cluster.choice import Cluster, choose_cluster
from evalframe.engine.storage.artifact import forget_loaded
from evalframe.engine.storage.locations import Location
from evalframe.engine.work.scheduler import Embedded, Scheduler
from evalframe.support.threads import one_thread

__all__ = ["Cluster", "choose_cluster", "connect"]


@contextmanager
def connect(cluster: Cluster, store: Location | None) -> Iterator[Scheduler]:
    """On leaving, all that was started is stopped, and a `run` in any other thread ends with an exception."""
    from dask.system import CPU_COUNT

    with ExitStack() as stack:
        stack.callback(forget_loaded)
        stack.enter_context(one_thread())
        workers = cluster.workers or CPU_COUNT
        if cluster.kind == "embedded":
            embedded = Embedded(workers, cluster.memory_for(workers))
            stack.callback(embedded.pool.shutdown, cancel_futures=True)
            yield embedded
            return
        from evalframe.engine.cluster import starting

        assert store, "workers in other processes need a store"
        if cluster.kind == "scheduler":
            yield starting.join(cluster, store, stack)
        elif cluster.kind == "local":
            yield starting.start_local(cluster, workers, store, stack)
        else:
            yield starting.start_fleet(cluster, store, stack)
