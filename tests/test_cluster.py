import urllib.error
import urllib.request

import pytest
from distributed import Client, Security

import evalframe
from evalframe import InputError
from evalframe.engine.cluster import choose_cluster
from evalframe.engine.work.shapes import Recipe
from tests.clusters import ROOT, listening, separate_cluster
from tests.protocols import figures
from tests.test_engine import blas_threads, engine_on


def test_every_kind_of_cluster_gives_the_same_figures(audio_experiment):
    folder = audio_experiment.parent

    def run(name, **where):
        return figures(
            evalframe.run(audio_experiment, out=folder / name, report=False, progress=False, **where).results
        )

    expected = run("one", workers=1)
    assert run("two", workers=2) == expected
    assert run("local", cluster=ROOT / "cluster/local.toml", workers=2) == expected
    with separate_cluster(folder) as (address, _):
        assert run("separate", cluster=address) == expected
        with engine_on(folder / "threads", address, None) as engine:
            assert engine.map(Recipe("threads", [], blocks=[blas_threads]))[0].read("threads") == [1]


def test_a_cluster_file_joins_a_scheduler_over_tls(protocol):
    keys, folder = Security.temporary(), protocol.folder
    (folder / "cert.pem").write_text(keys.tls_client_cert)
    (folder / "key.pem").write_text(keys.tls_client_key)
    tls = [
        "--protocol",
        "tls",
        "--tls-ca-file",
        folder / "cert.pem",
        "--tls-cert",
        folder / "cert.pem",
        "--tls-key",
        folder / "key.pem",
    ]
    with separate_cluster(folder, *tls) as (address, _):
        (folder / "cluster.toml").write_text(
            f'kind = "scheduler"\naddress = "{address}"\ntls_ca = "cert.pem"\n'
            'tls_certificate = "cert.pem"\ntls_key = "key.pem"'
        )
        joined = protocol.run(options={"cluster": folder / "cluster.toml"})
        with pytest.raises(InputError, match="Cannot join the scheduler"):
            protocol.run(options={"cluster": address})
    assert figures(joined.results) == figures(protocol.run(out="embedded").results)


def test_the_embedded_scheduler_opens_no_port(tmp_path):
    before = listening()
    with engine_on(tmp_path) as engine:
        engine.map(Recipe("threads", [], blocks=[blas_threads]))
        assert listening() == before


def test_a_local_cluster_is_on_loopback_and_admits_only_its_owner(tmp_path):
    before = listening()
    with engine_on(tmp_path, "local") as engine:
        client = engine.scheduler.client
        assert {address.ip for address in listening() - before} == {"127.0.0.1"}
        info = client.scheduler_info()
        addresses = [info["address"], *info["workers"], *(worker["nanny"] for worker in info["workers"].values())]
        assert all(address.startswith("tls://127.0.0.1:") for address in addresses)

        # A client that trusts the cluster, but whose own certificate the cluster does not know.
        other = Security.temporary()
        stranger = Security(
            tls_ca_file=client.security.tls_ca_file,
            tls_client_cert=other.tls_client_cert,
            tls_client_key=other.tls_client_key,
        )
        with pytest.raises(OSError):
            Client(info["address"], security=stranger, timeout=1, set_as_default=False)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with pytest.raises(urllib.error.HTTPError, match="404"):
            direct.open(f"http://127.0.0.1:{info['services']['dashboard']}/json/identity.json", timeout=5)
    assert listening() == before


@pytest.mark.parametrize(
    ("where", "message"),
    [
        (("lsf", None, None), "'local', an address"),
        ((None, 0, None), "workers"),
        ((None, None, "2"), "give a unit"),
        ((None, None, "lots"), "memory"),
        (("tcp://127.0.0.1:1", 2, None), "already running"),
    ],
)
def test_bad_cluster_options_are_refused(where, message):
    with pytest.raises(InputError, match=message):
        choose_cluster(*where)
