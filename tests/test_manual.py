"""The manual: its examples run, its links lead somewhere, and it leaves out no option or setting."""

import gzip
import re
import shlex
import sys
import tomllib
from contextlib import chdir
from functools import cache, partial, wraps
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt
from typer.main import get_command
from typer.testing import CliRunner

import evalframe
from evalframe import plugins
from evalframe.api import simulation
from evalframe.cli import app
from evalframe.experiment.loading import load_experiment
from evalframe.registry import REGISTRY, load_built_in_stages
from tests.manual_files import write_example_files

ROOT = Path(__file__).parent.parent
README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = [README, *sorted(DOCS.glob("*.md"))]
CLI = get_command(app)

# Every other command of the manual runs.
ONLY_PARSED = {
    "run evalframe-demo/experiment.toml --cluster local": "starts processes, as test_cluster.py does",
    "run evalframe-demo/experiment.toml --cluster slurm --workers 16": "needs a queue",
    "run experiment.toml --cluster slurm.toml": "needs a queue",
    "submit slurm.toml run experiment.toml --out run": "needs a queue",
    "run experiment.toml --cluster /tmp/bed/cluster.toml": "needs a test bed",
    "run experiment.toml --cluster tcp://127.0.0.1:8786": "needs a scheduler",
    "run experiment.toml --out run --store s3://bucket/prefix": "needs a bucket",
    "run hard-trials/overlap --protocol vox --override protocol.background=training.tsv --store vox/store": (
        "needs hours of speech; test_studies.py runs it at a small size"
    ),
}
RUN_BY_TEST_CONFORMANCE = "from evalframe.conformance import"

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    """Each code block's language and text."""
    return [(token.info, token.content) for token in tokens(page) if token.type in ("fence", "code_block")]


def commands(language, code):
    """The arguments of each call of evalframe, whatever stands before it. Any unknown language may be shell."""
    if language in ("python", "toml"):
        return []
    calls = re.findall(r"(?:^|[\s/])evalframe (.*?)(?=&&|$)", code.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(call, comments=True) for call in calls]


def links(page):
    """Each relative link's file and anchor."""
    inline = [child for token in tokens(page) for child in token.children or ()]
    addresses = [child.attrs.get("href") or child.attrs.get("src") for child in inline]
    addresses += re.findall(r'<(?:img|a) [^>]*?(?:src|href)="(.*?)"', page.read_text(encoding="utf-8"))
    parts = [urlsplit(address) for address in addresses if address]
    return [((page.parent / (one.path or page.name)).resolve(), one.fragment) for one in parts if not one.scheme]


def anchors(page):
    """As GitHub makes them."""
    titles = [tokens(page)[at + 1].content for at, token in enumerate(tokens(page)) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def run(arguments):
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert done.exit_code == 0, f"evalframe {shlex.join(arguments)}\n{done.output}"
    return done.stdout


def parse(name, *arguments):
    given = CLI.commands[name].make_context(name, list(arguments)).params
    if name == "submit":
        parse(*given["command"])


def without_report(function):
    return wraps(function)(lambda *arguments, **options: function(*arguments, **options | {"report": False}))


def with_a_listener(listen):
    """In place of waiting for people, the server gets one answer and stops."""

    @wraps(listen)
    def serve(*arguments, **options):
        with listen(*arguments, **options | {"port": 0, "wait": False}) as server:
            client, base = server.app.test_client(), urlsplit(server.url).path
            turn = {"listener": "script", "turn": client.post(f"{base}state", json={"listener": "script"}).json["turn"]}
            for clip in (0, 1):
                client.get(f"{base}audio/{turn['turn']}/{clip}")
            assert client.post(f"{base}answer", json=turn | {"answer": "same"}).json["saved"]

    return serve


@pytest.fixture(scope="module")
def quick():
    """No plots, a small demo, and a server that does not block."""
    api = {name: getattr(evalframe, name) for name in evalframe.__all__}
    stand_ins = {name: without_report(api[name]) for name in ("run", "eval", "hard")}
    stand_ins["listen"] = with_a_listener(api["listen"])
    small = partial(simulation.simulate_corpus, speakers=20, sessions=2, files=2, seconds=1)
    with pytest.MonkeyPatch.context() as patch:
        for name, stand_in in stand_ins.items():
            patch.setattr(sys.modules[api[name].__module__], name, stand_in)
        patch.setattr(simulation, "run", stand_ins["run"])
        patch.setattr(simulation, "simulate_corpus", small)
        yield


@pytest.fixture(scope="module")
def folder(quick, tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    evalframe.demo(folder / "evalframe-demo")
    write_example_files(folder)
    (folder / "slurm.toml").write_bytes((ROOT / "cluster/slurm.toml").read_bytes())
    return folder


@pytest.fixture
def passing_plugins(monkeypatch):
    """Later tests must not meet a page's stages, nor ask them of their workers."""
    load_built_in_stages()
    for slot, stages in REGISTRY.items():
        monkeypatch.setitem(REGISTRY, slot, dict(stages))
    monkeypatch.setattr(sys, "path", list(sys.path))
    earlier = set(plugins.LOADED)
    yield
    for module in plugins.LOADED.keys() - earlier:
        del plugins.LOADED[module], sys.modules[module]


@each_page
def test_the_examples_run(page, folder, passing_plugins):
    with chdir(folder):
        for language, code in blocks(page):
            if file := re.match(r"# (\S+\.(?:toml|py))\n", code):
                Path(file[1]).write_text(code, encoding="utf-8")
            elif language == "python" and not code.startswith(RUN_BY_TEST_CONFORMANCE):
                exec(code, {})
            elif language == "toml" and "[systems." in code:
                assert load_experiment(tomllib.loads(code)).systems
            for arguments in commands(language, code):
                if shlex.join(arguments) in ONLY_PARSED:
                    parse(*arguments)
                else:
                    run(arguments)


def test_each_command_that_is_only_parsed_is_in_the_manual():
    found = {shlex.join(one) for page in PAGES for block in blocks(page) for one in commands(*block)}
    assert ONLY_PARSED.keys() < found


def test_the_readmes_output_is_that_of_the_real_scores(real_data, quick, tmp_path):
    for file in (real_data / "lists/voxceleb1-o-three-systems").glob("*.gz"):
        (tmp_path / ("trials" if "trials" in file.name else file.stem)).write_bytes(gzip.decompress(file.read_bytes()))
    (block,) = [block for block in blocks(README) if block[0] == "console"]
    shown = block[1].partition("\n")[2]
    with chdir(tmp_path):
        assert run(*commands(*block))[: len(shown)] == shown


@each_page
def test_the_links_resolve(page):
    assert [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {file for file, _ in links(README)}


@pytest.mark.parametrize("name", CLI.commands)
def test_a_commands_options_are_on_the_page_of_commands_or_on_one_that_its_row_links(name):
    overview = (DOCS / "commands.md").read_text(encoding="utf-8")
    (row,) = re.findall(rf"^\| `evalframe {name}\b.*", overview, re.MULTILINE)
    linked = [(DOCS / file).read_text(encoding="utf-8") for file in re.findall(r"\(([\w-]+\.md)", row)]
    named = set(re.findall(r"--[\w-]+", "".join([overview, *linked])))
    options = [one.opts + one.secondary_opts for one in CLI.commands[name].params if one.opts[0].startswith("-")]
    assert [spellings for spellings in options if not named.intersection(spellings)] == []


def test_every_setting_of_a_stage_is_documented():
    load_built_in_stages()
    pages = ("systems", "gmm", "embeddings", "back-ends", "phonotactics")
    manual = "".join((DOCS / f"{name}.md").read_text(encoding="utf-8") for name in pages)
    for stage in (stage for slot in REGISTRY.values() for stage in slot.values() if "evalframe" in stage.__module__):
        assert [name for name in [stage.kind, *stage.model_fields] if f"`{name}`" not in manual] == []
