"""The command that hands another command to a batch system."""

from typing import Annotated, Any

from typer import Argument, Context, Option

from evalframe.cli.shared import say
from evalframe.errors import InputError, suggestion

# What follows the cluster file is the other command's, options included.
CONTEXT = {"allow_interspersed_args": False}


def submit(
    context: Context,
    cluster: Annotated[str, Argument(help="A cluster file, or slurm, pbs, sge or kubernetes.")],
    command: Annotated[list[str], Argument(help="As it would follow 'evalframe': run experiment.toml ...")],
    print_only: Annotated[bool, Option("--print", help="Print the job's script, and submit nothing.")] = False,
) -> None:
    """Submit a command as a batch job, which then starts its own workers."""
    from evalframe.engine.cluster import choose_cluster
    from evalframe.engine.cluster.submitting import driver_script, submit_driver

    group: Any = context.find_root().command
    able = {name: one for name, one in group.commands.items() if any("--cluster" in p.opts for p in one.params)}
    name, *arguments = command
    if name not in able:
        advice = "Options of submit go before the cluster." if name.startswith("-") else suggestion(name, able)
        raise InputError(f"'{name}' is no command that runs on a cluster. {advice}")
    # A mistyped option shows now, and not after hours in the queue.
    given = able[name].make_context(name, list(arguments), context.parent).params
    where = choose_cluster(cluster, None, None)
    choose_cluster(given["cluster"] or cluster, given["workers"], given["memory"])
    command = command if given["cluster"] else [name, f"--cluster={cluster}", *arguments]
    if print_only:
        print(driver_script(where, command), end="")
        return
    job, output = submit_driver(where, command)
    print(job)
    say(f"Submitted the job {job}. Its output: {output}")
