"""Joining a scheduler, or starting one in this process behind throwaway mutual TLS, so that nobody else can join."""

import logging
import os
from contextlib import ExitStack
from typing import Any

import dask
from distributed import Client, LocalCluster
from distributed.utils import get_ip, get_ip_interface, silence_logging_cmgr

from evalframe.engine.cluster.admission import Requirements
from evalframe.engine.cluster.choice import Cluster
from evalframe.engine.cluster.fleet import Fleet
from evalframe.engine.cluster.launchers import launcher_for
from evalframe.engine.cluster.remote import Distributed
from evalframe.engine.storage.locations import Location
from evalframe.engine.tls import TidySecurity
from evalframe.engine.worker import LOOPBACK, PRIVATE_CLUSTER, scratch_folder
from evalframe.errors import InputError
from evalframe.support.machine import machine_memory

log = logging.getLogger("evalframe")

CONNECT_SECONDS = 15
# A terminal signals the workers too. The driver stops them, and without a traceback from each.
LEAVE_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"
# Or a worker's exit would wait for the collector to go through every library, several times.
QUICK_EXIT = "import atexit, gc\natexit.register(gc.freeze)"
STOPPED = "The run was stopped."


def join(cluster: Cluster, store: Location, stack: ExitStack) -> Distributed:
    files = {
        "tls_ca_file": cluster.tls_ca,
        "tls_client_cert": cluster.tls_certificate,
        "tls_client_key": cluster.tls_key,
    }
    security = TidySecurity(**{name: str(path) for name, path in files.items() if path})
    stack.enter_context(silence_logging_cmgr(logging.CRITICAL))  # a lost scheduler is reported once, and in words
    try:
        client = Client(cluster.address, security=security, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"Cannot join the scheduler at {cluster.address}: {error}") from error
    scheduler = Distributed(stack.enter_context(client), Requirements(store))
    stack.callback(scheduler.end, OSError(STOPPED))
    if not scheduler.workers():
        log.warning("Waiting for the first worker at %s.", cluster.address)
    scheduler.begin(scheduler.workers)
    stack.callback(scheduler.free_workers)
    return scheduler


def start_local(cluster: Cluster, workers: int, store: Location, stack: ExitStack) -> Distributed:
    try:
        folder = stack.enter_context(scratch_folder(cluster.scratch))
    except OSError as error:
        raise InputError(f"Cannot use the scratch folder {cluster.scratch}: {error.strerror}.") from error
    memory = cluster.memory or machine_memory() // workers
    try:
        options = {"memory_limit": memory, "host": LOOPBACK, "local_directory": folder}
        client = _start(stack, n_workers=workers, preload=[LEAVE_CTRL_C, QUICK_EXIT], **options)
    except RuntimeError as error:
        raise OSError(f"A worker died as it started: {error.__cause__ or error}") from error
    scheduler = Distributed(client, Requirements(store), is_local=True)
    stack.callback(scheduler.end, OSError(STOPPED))
    scheduler.begin(scheduler.workers)
    scheduler.warm_up()
    return scheduler


def start_fleet(cluster: Cluster, store: Location, stack: ExitStack) -> Distributed:
    launcher = launcher_for(cluster)
    launcher.prepare()
    try:
        interface = cluster.scheduler_interface or cluster.interface
        host = get_ip_interface(interface) if interface else get_ip()
        client = _start(stack, n_workers=0, host=host, scheduler_port=cluster.port)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"Cannot start the scheduler: {error.__cause__ or error}") from error
    # These reach the workers over TLS, and lie in no file.
    credentials = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    scheduler = Distributed(client, Requirements(store, credentials), has_gpu_pool=bool(cluster.gpu))
    fleet = Fleet(cluster, launcher, client.cluster, scheduler)
    log.info("Starting workers by %s. Their logs are in %s", launcher.program, launcher.folder)
    stack.enter_context(fleet.running())
    stack.callback(scheduler.end, OSError(STOPPED))
    scheduler.begin(lambda: fleet.is_ready)
    scheduler.slots = sum(crew.most for crew in fleet.crews)
    scheduler.worker_memory = min(crew.memory or scheduler.worker_memory for crew in fleet.crews)
    return scheduler


def _start(stack: ExitStack, **options: Any) -> Client:
    stack.enter_context(dask.config.set(PRIVATE_CLUSTER))
    stack.enter_context(silence_logging_cmgr(logging.CRITICAL))  # the cluster's own ends before its last words
    security = TidySecurity.temporary()
    local = LocalCluster(
        threads_per_worker=1,
        protocol="tls://",
        security=security,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"},
        silence_logs=logging.CRITICAL,
        **options,
    )
    return stack.enter_context(Client(stack.enter_context(local), security=security, set_as_default=False))
