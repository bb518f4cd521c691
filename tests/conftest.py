import os
import shutil
from pathlib import Path

import pytest

import evalframe
from evalframe.api.simulation import simulate_corpus
from tests.protocols import VectorProtocol


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("EVALFRAME_DATA"):
        pytest.skip("EVALFRAME_DATA does not name a folder of real recordings and lists")
    return Path(os.environ["EVALFRAME_DATA"]).resolve()


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium, which asks for nothing but the pages that a test opens."""
    if not (program := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("Chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def protocol(tmp_path):
    return VectorProtocol(tmp_path)


@pytest.fixture
def audio_experiment(tmp_path):
    """The experiment file that `init` writes for twelve simulated speakers."""
    simulate_corpus(tmp_path / "audio", speakers=12, sessions=2, files=2, seconds=1)
    return evalframe.init(tmp_path / "audio", out=tmp_path)
