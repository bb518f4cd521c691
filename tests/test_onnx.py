"""ONNX models: an export of a tiny x-vector network, small graphs with faults, and a hub cache made here."""

import io
import os
import sys
import warnings

import numpy as np
import pytest

import evalframe
from evalframe.errors import InputError
from evalframe.formats.audio import Recording, read
from evalframe.frontend.fbank import Fbank
from evalframe.settings import validate
from evalframe.vectors.onnx import Onnx
from tests.networks import random_network

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytest.importorskip("onnxruntime")
onnx = pytest.importorskip("onnx")
hub = pytest.importorskip("huggingface_hub")
hub_settings = pytest.importorskip("huggingface_hub.constants")

FRAMES = np.random.default_rng(0).normal(size=(50, 80)).astype("f4")
POOLING = {"axes": [1], "keepdims": 0}
NAME = "someone/model"


def model_of(nodes=None, shape=("B", "T", 80), outputs=("embs",), **more):
    """By default, the mean over time."""
    nodes = nodes or [onnx.helper.make_node("ReduceMean", ["feats"], ["embs"], **POOLING)]
    inputs = [onnx.helper.make_tensor_value_info("feats", onnx.TensorProto.FLOAT, shape)]
    results = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
    graph = onnx.helper.make_graph(nodes, "simulated", inputs, results, **more)
    return onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 14)])


def pooling(operator, output):
    return onnx.helper.make_node(operator, ["feats"], [output], **POOLING)


def stage_of(folder, model, **settings):
    (path := folder / "model.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return Onnx(path=path, **settings)


def embedding(stage, frames=FRAMES):
    state = stage.start()
    return stage.extract(state | stage.derive(state), frames)


def experiment_of(path, **system):
    lists = {name: str(path.parent / f"{name}.tsv") for name in ("enroll", "trials", "background")}
    return {
        "protocol": {"audio": str(path.parent / "manifest.tsv"), **lists},
        "systems": {
            "x": {"vectors": {"kind": "onnx", "path": str(path.parent / "model.onnx")}, "model": "svc", **system}
        },
    }


def test_a_run_gives_torchs_embeddings_and_follows_the_files_content(audio_experiment, tmp_path):
    torch = pytest.importorskip("torch")
    from evalframe.vectors.tdnn import Network

    network, exported = Network(random_network(80)), io.BytesIO()
    module = type("Exported", (torch.nn.Module,), {"forward": lambda _, frames: network(frames)})()
    with warnings.catch_warnings(action="ignore"):  # the newer exporter needs one more library
        names = {"input_names": ["feats"], "output_names": ["embs"], "dynamic_axes": {"feats": {0: "B", 1: "T"}}}
        torch.onnx.export(module, (torch.ones(1, 200, 80),), exported, dynamo=False, opset_version=14, **names)

    def vectors(model):
        stage_of(tmp_path, model)
        run = evalframe.run(experiment_of(audio_experiment), out=tmp_path / "out", report=False, progress=False)
        return run.vectors("x")

    found = vectors(exported.getvalue())
    paths = dict(line.split("\t")[:2] for line in (tmp_path / "manifest.tsv").read_text().splitlines())
    frames = [Fbank().frames(read(Recording(str(tmp_path / paths[utt])), 16_000)) for utt in found.utt.values]
    np.testing.assert_allclose(found, network.embed(frames), rtol=1e-4, atol=1e-3)
    maxima = vectors(model_of([pooling("ReduceMax", "embs")]))
    np.testing.assert_allclose(maxima, [one.max(axis=0) for one in frames], atol=1e-5)


def test_the_state_needs_no_file(tmp_path):
    state = (stage := stage_of(tmp_path, model_of())).start()
    stage.path.unlink()
    np.testing.assert_allclose(stage.extract(state | stage.derive(state), FRAMES), FRAMES.mean(axis=0), atol=1e-6)


def test_one_of_several_outputs_must_be_named(tmp_path):
    model = model_of([pooling("ReduceMean", "mean"), pooling("ReduceMax", "most")], outputs=["mean", "most"])
    np.testing.assert_array_equal(embedding(stage_of(tmp_path, model, output="most")), FRAMES.max(axis=0))
    with pytest.raises(InputError, match="Set output to one of: mean, most"):
        stage_of(tmp_path, model).start()
    with pytest.raises(InputError, match="Did you mean 'most'"):
        stage_of(tmp_path, model, output="mots").start()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (b"", "is no ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is no ONNX model"),
        (b"PK\3\4" + bytes(40), "is no ONNX model"),
        (model_of().SerializeToString()[:-20], "only part of one"),
        (model_of([pooling("Unheard", "embs")]), "that onnxruntime can load"),
        (model_of([pooling("EPContext", "embs")]), "compiled code"),
        (model_of(shape=("B", "samples")), r"one float input \(batch, time, features\)"),
        (model_of(shape=("B", 80, "T")), "any length in time"),
        (model_of(shape=("B", "T", 40)), "takes frames of 40 features, and these have 80"),
        (None, "No such file"),
    ],
    ids=range(10),
)
def test_check_names_what_is_wrong_with_the_file(audio_experiment, tmp_path, model, message):
    if model is not None:
        stage_of(tmp_path, model)
    with pytest.raises(InputError, match=message):
        evalframe.check(experiment_of(audio_experiment))


@pytest.mark.parametrize("place", ["initializer", "constant", "branch"])
def test_weights_in_another_file_are_not_read(tmp_path, monkeypatch, place):
    monkeypatch.chdir(tmp_path)  # where the runtime would look
    weights = onnx.numpy_helper.from_array(np.ones(80, "f4"), "weights")
    (tmp_path / "weights.bin").write_bytes(weights.raw_data)
    onnx.external_data_helper.set_external_data(weights, "weights.bin")
    weights.ClearField("raw_data")
    node = onnx.helper.make_node
    rest = [pooling("ReduceMean", "mean"), node("Add", ["mean", "weights"], ["embs"])]
    branch = model_of(rest, initializer=[weights]).graph
    model = {
        "initializer": model_of(rest, initializer=[weights]),
        "constant": model_of([node("Constant", [], ["weights"], value=weights), *rest]),
        "branch": model_of([node("If", ["feats"], ["embs"], then_branch=branch, else_branch=branch)]),
    }[place]
    with pytest.raises(InputError, match="weights in other files"):
        stage_of(tmp_path, model).start()


def test_faults_that_show_only_on_frames(tmp_path):
    with pytest.raises(InputError, match=r"shape \(1, 50, 80\) for an utterance, not one vector"):
        embedding(stage_of(tmp_path, model_of([onnx.helper.make_node("Relu", ["feats"], ["embs"])])))
    with pytest.raises(InputError, match="fails on 50 frames of 40 features"):
        embedding(stage_of(tmp_path, model_of()), FRAMES[:, :40])


@pytest.mark.parametrize("settings", [{}, {"path": "a.onnx", "name": NAME}, {"path": "a.onnx", "revision": "main"}])
def test_a_model_has_one_source(settings):
    with pytest.raises(InputError, match="path"):
        validate(Onnx, settings)


@pytest.mark.parametrize("library", ["onnxruntime", "huggingface_hub"])
def test_a_missing_extra_is_named(monkeypatch, library):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InputError, match=rf'needs {library}.*pip install "\.\[onnx\]"'):
        Onnx(name=NAME).start()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """Puts files into the cache of a client that is offline."""
    monkeypatch.setattr(hub_settings, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub_settings, "HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / f"models--{NAME.replace('/', '--')}"

    def add(file, operator, revision="main", commit="a" * 40):
        model = model_of([pooling(operator, "embs")]).SerializeToString()
        for path, content in ((f"refs/{revision}", commit.encode()), (f"snapshots/{commit}/{file}", model)):
            (repository / path).parent.mkdir(parents=True, exist_ok=True)
            (repository / path).write_bytes(content)

    return add


def test_offline_the_cache_serves_by_file_and_revision(cache):
    with pytest.raises(InputError, match=f"Cannot get {NAME} from the Hugging Face Hub"):
        Onnx(name=NAME).start()
    cache("onnx/most.onnx", "ReduceMax")
    cache("least.onnx", "ReduceMin", "v1", "b" * 40)
    np.testing.assert_array_equal(embedding(Onnx(name=NAME)), FRAMES.max(axis=0))
    np.testing.assert_array_equal(embedding(Onnx(name=NAME, revision="v1")), FRAMES.min(axis=0))
    cache("other.onnx", "ReduceMin")
    np.testing.assert_array_equal(embedding(Onnx(name=NAME, file="other.onnx")), FRAMES.min(axis=0))
    with pytest.raises(InputError, match=r"Set file to one of: onnx/most\.onnx, other\.onnx"):
        Onnx(name=NAME).start()


def test_the_hubs_listing_decides_the_file(cache, monkeypatch):
    cache("most.onnx", "ReduceMax")
    cache("least.onnx", "ReduceMin")
    listing = ["README.md", "avg_model.pt", "most.onnx"]
    monkeypatch.setattr(hub, "list_repo_files", lambda name, revision: listing)
    np.testing.assert_array_equal(embedding(Onnx(name=NAME)), FRAMES.max(axis=0))
    listing.pop()
    with pytest.raises(InputError, match=r"no \.onnx file\. Its files: README\.md, avg_model\.pt"):
        Onnx(name=NAME).start()
