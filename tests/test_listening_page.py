"""The listening page in Chromium, with scripted answers. EVALFRAME_SCREENSHOTS names a folder for pictures of it."""

import os
import re
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import evalframe
from tests.test_listening import PAIRS, write_corpus, write_key

expect = pytest.importorskip("playwright.sync_api").expect

SCREENS = {1280: {"viewport": {"width": 1280, "height": 720}}}
SCREENS[390] = {"viewport": {"width": 390, "height": 664}, "has_touch": True, "is_mobile": True}
KEYS = {"clip0": "a", "clip1": "b", "both": "p", "same": "s", "different": "Shift+D", "undo": "u"}


class Visit:
    """A server of three pairs, and a browser that notes all that passes between them."""

    def __init__(self, browser, folder, width, stack):
        write_corpus(folder, seconds=0.15)
        self.key, self.folder, self.width, self.stack = write_key(folder / "key.txt", PAIRS[1:4]), folder, width, stack
        self.serve(0)
        self.context = stack.enter_context(browser.new_context(**SCREENS[width]))
        self.traffic, self.faults = [], []
        self.context.on("weberror", lambda error: self.faults.append(error.error))
        self.context.on("console", lambda one: "Content Security" in one.text and self.faults.append(one.text))
        self.page = self.open()

    def serve(self, port):
        files = {"audio": self.folder / "manifest.tsv", "answers": self.folder / "answers.sqlite"}
        self.server = self.stack.enter_context(evalframe.listen(self.key, port=port, wait=False, **files))
        inner = self.server.app.wsgi_app

        def recording(environ, start_response):
            def start(*head):
                self.traffic.append(repr([environ["REQUEST_URI"], head]).encode())
                return start_response(*head)

            self.traffic.append(body := b"".join(inner(environ, start)))
            return [body]

        self.server.app.wsgi_app = recording

    def open(self):
        page = self.context.new_page()
        page.goto(self.server.url)
        return page

    def join(self, name):
        self.page.get_by_label("Your name or code").fill(name)
        self.page.keyboard.press("Enter")

    def use(self, button):
        if self.width == 390:
            self.page.locator(f"#{button}").tap(force=True)
        else:
            self.page.keyboard.press(KEYS[button])

    def sees(self, text):
        expect(self.page.get_by_text(text).filter(visible=True)).to_be_visible()

    def hear(self):
        self.use("both")
        self.sees("Answer when you are ready.")

    def look(self, name):
        assert self.page.evaluate("document.documentElement.scrollWidth") <= self.width
        if folder := os.environ.get("EVALFRAME_SCREENSHOTS"):
            self.page.screenshot(path=Path(folder, f"{name}-{self.width}.png"))

    def saved(self):
        return evalframe.analyze_answers(self.folder / "answers.sqlite").answers.select("listener", "answer").rows()


@pytest.fixture
def visit(browser, tmp_path, request):
    with ExitStack() as stack:
        yield (one := Visit(browser, tmp_path, getattr(request, "param", 1280), stack))
        assert not one.faults


@pytest.mark.parametrize("visit", SCREENS, indirect=True)
def test_scripted_answers_by_keyboard_and_by_tap_through_a_restart(visit):
    name = "<b>sad</b> 1"
    visit.sees("Your name or code")
    visit.look("1-welcome")
    visit.page.keyboard.type(name + "\n")
    visit.sees("Pair 1 of 3")
    visit.sees(name)
    visit.look("2-unheard")
    visit.use("clip0")
    visit.sees("Listen to B first.")
    visit.use("same")
    visit.sees("Not saved")
    visit.use("clip1")
    visit.sees("Answer when you are ready.")
    visit.use("same")
    visit.sees("Pair 2 of 3")
    visit.look("3-saved")
    visit.use("undo")
    visit.sees("Pair 1 of 3")
    visit.look("4-taken-back")
    visit.use("different")
    visit.sees("Pair 2 of 3")
    visit.page.reload()
    visit.sees("Pair 2 of 3")
    visit.hear()
    visit.server.close()
    visit.use("same")
    visit.sees("is kept, and will be sent")
    visit.look("5-offline")
    visit.serve(urlsplit(visit.server.url).port)
    visit.sees("Pair 3 of 3")
    visit.hear()
    visit.use("different")
    visit.sees("All done")
    visit.look("6-end")
    assert visit.saved() == [(name, "different"), (name, "same"), (name, "different")]
    assert sum(part.startswith(b"RIFF") for part in visit.traffic) >= 6
    secrets = rb"spk\d|take\d|target|flac|studio|street|manifest|key\.txt|sqlite|" + re.escape(bytes(visit.folder))
    assert not re.findall(secrets, b"\n".join(visit.traffic), re.IGNORECASE)


def test_a_scripted_answer_counts_once_despite_a_second_tab_or_a_double_click(visit):
    visit.join("one")
    visit.sees("Pair 1 of 3")
    visit.hear()
    first, visit.page = visit.page, visit.open()
    visit.join("ONE")
    visit.sees("Is this you?")
    visit.look("7-returning")
    visit.page.get_by_role("button", name="Yes, go on").click()
    visit.hear()
    visit.page.get_by_role("button", name="Same", exact=True).dblclick(delay=60)
    visit.sees("Pair 2 of 3")
    visit.sees("Saved your answer")
    visit.page = first
    visit.use("different")
    visit.sees("this answer was not counted")
    visit.sees("Pair 2 of 3")
    assert visit.saved() == [("one", "same")]


def test_a_scripted_answer_outlasts_a_tab_that_is_closed_while_the_server_is_away(visit):
    visit.join("one")
    visit.sees("Pair 1 of 3")
    visit.hear()
    visit.server.close()
    visit.use("same")
    visit.sees("No connection")
    visit.page.close()
    visit.serve(urlsplit(visit.server.url).port)
    visit.page = visit.open()
    expect(visit.page.get_by_label("Your name or code")).to_have_value("one")
    assert visit.saved() == [("one", "same")]
