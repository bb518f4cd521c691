"""The driver as a job of its own."""

from collections.abc import Sequence

from evalframe.engine.cluster.choice import JOB_MEMORY, KEYS_OF_KIND, Cluster, Driver
from evalframe.engine.cluster.jobs import Launcher, Order
from evalframe.engine.cluster.launchers import launcher_for
from evalframe.errors import InputError


def _order(cluster: Cluster, arguments: Sequence[str]) -> tuple[Launcher, Order]:
    if "driver" not in KEYS_OF_KIND[cluster.kind]:
        kinds = ", ".join(kind for kind, keys in KEYS_OF_KIND.items() if "driver" in keys)
        raise InputError(f'A cluster of kind "{cluster.kind}" has no queue to submit to. These have: {kinds}.')
    launcher, driver = launcher_for(cluster), cluster.completed(cluster.driver or Driver())
    name = launcher.folder.name
    return launcher, Order(name, ["-m", "evalframe", *arguments], driver, driver.cores, driver.memory or JOB_MEMORY)


def driver_script(cluster: Cluster, arguments: Sequence[str]) -> str:
    launcher, order = _order(cluster, arguments)
    return launcher.text(order)


def submit_driver(cluster: Cluster, arguments: Sequence[str]) -> tuple[str, str]:
    """The id of a job that runs evalframe with these arguments, and where its output is found."""
    launcher, order = _order(cluster, arguments)
    launcher.prepare()
    try:
        return launcher.start(order), launcher.where_output(order.name)
    except OSError as error:
        raise InputError(f"The job was refused. {error}") from error
