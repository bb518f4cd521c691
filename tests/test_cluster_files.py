"""Cluster files, what is submitted for them, and the files that workers are checked for."""

import json
import re
import signal
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml

from evalframe import InputError
from evalframe.engine.cluster import Cluster, choose_cluster
from evalframe.engine.cluster.choice import KEYS_OF_KIND, SHIPPED_KINDS, Driver
from evalframe.engine.cluster.jobs import Order
from evalframe.engine.cluster.launchers import launcher_for
from evalframe.engine.cluster.submitting import driver_script
from evalframe.engine.work.scheduler import Scheduler
from evalframe.plan.inputs import SAMPLE, sample
from tests.clusters import ROOT, write_toml
from tests.protocols import command


@pytest.fixture
def chosen(tmp_path):
    return lambda **settings: choose_cluster(write_toml(tmp_path / "cluster.toml", **settings), None, None)


def with_every_example(kind):
    """The shipped file, with the settings that it has as comments."""
    text = (ROOT / f"cluster/{kind}.toml").read_text()
    return tomllib.loads(re.sub(r"^# (?=\[|\w+ += )", "", text, flags=re.MULTILINE))


def test_the_shipped_files_are_valid_and_options_win_over_them(chosen):
    kinds = {choose_cluster(path, None, None).kind for path in ROOT.glob("cluster/*.toml")}
    assert kinds == KEYS_OF_KIND.keys() - {"embedded"}
    for kind in SHIPPED_KINDS:
        cluster = choose_cluster(kind, 3, "1GB")
        assert (cluster.kind, cluster.workers, cluster.memory_for(2)) == (kind, 3, 2 * 10**9)
        assert chosen(**with_every_example(kind)).gpu


def test_every_key_suits_a_kind_and_is_documented():
    keys = {*Cluster.model_fields, *Driver.model_fields}
    assert keys == set().union(*KEYS_OF_KIND.values())
    assert [key for key in keys if not re.search(rf"`\[?{key}]?`", (ROOT / "docs/clusters.md").read_text())] == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"wall_time": "1:00:00"}, "Did you mean 'walltime'"),
        ({"gpu": {"worker": 1}}, "gpu.worker: unknown key. Did you mean 'workers'"),
        ({"hosts": ["a"]}, 'hosts does not go with kind = "slurm", only with: ssh'),
        ({"gpu": {"resources": "a=1"}}, "gpu.resources does not go with"),
        ({"kind": "local", "queue": "a"}, "only with: slurm, pbs, sge"),
        ({"kind": "ssh"}, "needs the key hosts"),
        ({"kind": "ssh", "hosts": ["a"], "gpu": {"workers": 1}}, "hosts of its own"),
        ({"kind": "ssh", "hosts": ["-oProxyCommand=x"]}, "one word"),
        ({"kind": "kubernetes"}, "needs the key image"),
        ({"kind": "kubernetes", "image": "a", "container": {"env": {"A": "1"}}}, "env is a list"),
        ({"kind": "kubernetes", "image": "a", "container": {"resources": {"limits": 1}}}, "tables"),
        ({"queue": "a\nb"}, "queue: it must be one word"),
        ({"account": "a --uid=0"}, "account: it must be one word"),
        ({"setup": ["a\nb"]}, "one line"),
        ({"driver": {"directives": ["a\rb"]}}, "one line"),
        ({"walltime": 60}, "hours, minutes and seconds"),
        ({"walltime": "30:00"}, "hours, minutes and seconds"),
        ({"walltime": "00:00:00"}, "hours, minutes and seconds"),
        ({"memory": ["4GB"]}, "memory"),
    ],
)
def test_bad_settings_are_refused(chosen, settings, message):
    with pytest.raises(InputError, match=message):
        chosen(**{"kind": "slurm"} | settings)


@pytest.mark.parametrize(
    ("kind", "directives"),
    [
        ("slurm", "-J job|-p long|-A lab|-n 1|--cpus-per-task=2|--mem=4096M|-t 30:00:00|-o job.log|-m a"),
        ("pbs", "-N job|-q long|-A lab|-l select=1:ncpus=2:mem=4096MB|-l walltime=30:00:00|-S /bin/bash|-j oe"
                "|-o job.log|-m a"),
        ("sge", "-N job|-q long|-P lab|-l mem_free=2048M|-l h_rt=30:00:00|-cwd|-j y|-S /bin/bash|-o job.log"
                "|-pe smp 2|-m a"),
    ],
)  # fmt: skip
def test_a_job_script_asks_for_what_was_set_and_keeps_arguments_as_text(chosen, tmp_path, kind, directives):
    cluster = chosen(kind=kind, queue="long", account="lab", walltime="30:00:00", directives=["-m a"], setup=["echo 0"])
    hostile = ["it's", "$(touch x)", "a;b `c` #$ -q *"]
    order = Order("job", ["-c", "import sys; print(sys.argv[1:])", *hostile], cluster, 2, 4 << 30)
    script = launcher_for(cluster).text(order)
    mark = {"slurm": "#SBATCH", "pbs": "#PBS", "sge": "#$"}[kind]
    assert script.startswith("\n".join(["#!/bin/bash", *(f"{mark} {one}" for one in directives.split("|")), "cd "]))
    assert subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout == f"0\n{hostile}\n"
    with pytest.raises(InputError, match="line break"):
        driver_script(cluster, ["run", "a\n#$ -q other"])


def test_dask_jobqueue_does_not_take_over_ctrl_c():
    code = (
        "import signal; from evalframe.engine.cluster import choose_cluster, launchers\n"
        "signal.signal(signal.SIGINT, signal.SIG_IGN); launchers.launcher_for(choose_cluster('slurm', None, None))\n"
        "print(signal.getsignal(signal.SIGINT))"
    )
    assert int(subprocess.run([sys.executable, "-c", code], capture_output=True).stdout) == signal.SIG_IGN


def closed(schema):
    """Kubernetes drops or refuses the fields that a schema does not name."""
    if not isinstance(schema, dict):
        return schema
    strict = {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
    return strict | {key: closed(value) for key, value in schema.items()}


def test_pods_fit_the_schema_that_dasks_operator_ships(chosen, monkeypatch):
    jsonschema = pytest.importorskip("jsonschema")
    if not (operator := find_spec("dask_kubernetes")):
        pytest.skip("dask-kubernetes, which holds the schema, is not installed")
    (path,) = Path(operator.origin).parent.glob("**/crds/daskworkergroup.yaml")
    schema = yaml.safe_load(path.read_text())["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    pod_spec = closed(schema["properties"]["spec"]["properties"]["worker"]["properties"]["spec"])

    cluster = chosen(**with_every_example("kubernetes"))
    monkeypatch.setattr("evalframe.engine.cluster.kubernetes.call", lambda *_: "")
    (launcher := launcher_for(cluster)).share_key("the key")
    text = launcher.text(Order("job", ["$(HOME)"], cluster.completed(cluster.gpu), 1, 10**9))
    worker, driver = json.loads(text)["spec"], json.loads(driver_script(cluster, ["run"]))["spec"]
    for spec in (worker, driver):
        jsonschema.validate(spec, pod_spec)
        assert spec["volumes"][0]["name"] == spec["containers"][0]["volumeMounts"][0]["name"]
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(worker | {"restartPolice": "Never"}, pod_spec)
    assert worker["containers"][0]["resources"]["limits"] == {"memory": "1000000000", "nvidia.com/gpu": "1"}
    assert "the key" not in text and "$$(HOME)" in text
    assert (worker["automountServiceAccountToken"], driver["serviceAccountName"]) == (False, "evalframe")


def test_submit_prints_the_script_and_checks_the_command_first(tmp_path):
    printed = command("submit", "--print", "slurm", "run", "my file.toml", "--workers", "9", cwd=tmp_path).stdout
    assert "#SBATCH -t 24:00:00\n" in printed
    assert printed.endswith(" -m evalframe run --cluster=slurm 'my file.toml' --workers 9\n")
    for arguments, message in {
        ("slurm", "run", "a.toml", "--worker", "9"): "No such option",
        ("slurm", "listen"): "no command that runs on a cluster",
        ("ssh", "run", "a.toml"): "no queue",
    }.items():
        done = command("submit", "--print", *arguments, cwd=tmp_path)
        assert done.returncode == 2 and message in done.stderr
    assert not list(tmp_path.iterdir())


def test_workers_are_checked_for_lists_and_archives(protocol, monkeypatch):
    asked = []
    monkeypatch.setattr(Scheduler, "require_files", lambda _, files: asked.append({one.name for one in files()}))
    protocol.run({"cosine": {"model": "cosine"}})
    assert asked == [{"trials.tsv"}, {"trials.tsv", "vectors.ark"}]


def test_a_sample_of_recordings_is_bounded_and_misses_no_corpus():
    paths = [f"/data/large/speaker{n // 100}/session{n // 10}/{n}.wav" for n in range(200_000)]
    rare = ["/mnt/other/a/b/c/d/1.wav", "/data/small/1.wav", "/2.wav"]
    paths[1001:1001] = rare
    chosen = sample(paths)
    assert len(chosen) <= 2 * SAMPLE and set(rare) <= set(chosen) <= set(paths)


def test_letter_case_does_not_matter_and_an_empty_file_is_refused(tmp_path):
    (path := tmp_path / "CLUSTER.TOML").write_text('kind = "Slurm"')
    assert choose_cluster(path, None, None).kind == "slurm"
    path.write_text("")
    with pytest.raises(InputError, match="no settings"):
        choose_cluster(path, None, None)
