"""The listening server, through Flask's test client. All answers are scripted."""

import io
import json
import re
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit
from urllib.request import urlopen

import numpy as np
import polars as pl
import pytest
import soundfile

import evalframe
from evalframe import InputError
from evalframe.listening import clips, keys
from evalframe.listening.inputs import protocol_of
from evalframe.listening.server import origin_of

PAIRS = [(f"spk{a}-take0", f"spk{b}-take{take}", a == b) for a in range(2) for b in range(3) for take in (1, 2)]


def write_key(path, pairs=PAIRS):
    path.write_text("".join(f"{model} {test} {'non' * (not same)}target\n" for model, test, same in pairs))
    return path


def tone(pitch, seconds, rate):
    return np.sin(2 * np.pi * pitch * np.arange(round(seconds * rate)) / rate)


def write_corpus(folder, seconds=0.25):
    """A speaker is a pitch, so that a script can hear the label. Rates and levels differ, and files have a title."""
    rows = ["utt\tpath\tspeaker\tscene"]
    for speaker, take in np.ndindex(3, 3):
        utt, rate = f"spk{speaker}-take{take}", (8000, 16000, 44100)[take]
        with soundfile.SoundFile(folder / f"{utt}.flac", "w", rate, 1) as file:
            file.title = utt
            file.write(tone(200 * (speaker + 1), seconds, rate) / (2 + 9 * take))
        rows.append(f"{utt}\t{utt}.flac\tspk{speaker}\t{'studio' if take < 2 else 'street'}")
    (folder / "manifest.tsv").write_text("\n".join(rows))
    write_key(folder / "key.txt")


def pitch_of(wav):
    samples, rate = soundfile.read(io.BytesIO(wav))
    return round(np.abs(np.fft.rfft(samples, rate)).argmax(), -2)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    write_corpus(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


class Script:
    """Starts a test as `listen` does, and then talks to its application."""

    def __init__(self, trials="key.txt", **options):
        with evalframe.listen(trials, **{"audio": "manifest.tsv", "port": 0, "wait": False} | options) as server:
            self.app, self.base = server.app, urlsplit(server.url).path

    def get(self, path, **options):
        return self.app.test_client().get(self.base + path, **options)

    def post(self, action, listener="one", headers=None, **body):
        return self.app.test_client().post(self.base + action, json={"listener": listener, **body}, headers=headers)

    def hear(self, listener="one"):
        turn = self.post("state", listener).json["turn"]
        return turn, turn and [self.get(f"audio/{turn}/{clip}").data for clip in (0, 1)]

    def answer(self, listener="one", count=99):
        """Rightly, by ear. Returns the turns and their audio."""
        met = []
        while len(met) < count and (heard := self.hear(listener))[0]:
            first, second = map(pitch_of, heard[1])
            reply = self.post("answer", listener, turn=heard[0], answer="same" if first == second else "different")
            assert reply.json["saved"]
            met.append(heard)
        return met


def saved():
    return evalframe.analyze_answers("answers.sqlite").answers


def test_scripted_answers_are_kept_with_their_pairs_in_each_listeners_own_order(folder):
    script = Script()
    met = script.answer("one") + script.answer("two")
    assert len({turn for turn, _ in met}) == 24
    orders = [part.select("model", "test").rows() for part in saved().partition_by("listener")]
    assert orders[0] != orders[1]
    assert sorted(orders[0]) == sorted(orders[1]) == sorted(pair[:2] for pair in PAIRS)
    for path in [*folder.glob("*.flac"), folder / "manifest.tsv", folder / "key.txt"]:
        path.unlink()
    results = evalframe.analyze_answers("answers.sqlite", same="scene").results
    assert results["overall"]["all"]["accuracy"] == 1
    sizes = {one["value"]: (one["target"]["answers"], one["nontarget"]["answers"]) for one in results["conditions"]}
    assert sizes == {"different scene": (4, 8), "same scene": (4, 8)}
    assert (folder / "answers.sqlite").stat().st_mode & 0o777 == 0o600


def test_all_audio_has_one_header_and_one_level():
    wavs = [wav for _, pair in Script().answer() for wav in pair]
    assert len({wav[:44] for wav in wavs}) == 1
    assert {len(wav) for wav in wavs} == {44 + clips.RATE // 2}
    assert [soundfile.read(io.BytesIO(wav))[0].std() for wav in wavs] == pytest.approx([clips.LEVEL] * 24, rel=0.01)


def test_audio_comes_in_ranges_without_a_validator():
    script = Script()
    turn, (whole, _) = script.hear()
    part = script.get(f"audio/{turn}/0", headers={"Range": "bytes=0-1"})
    assert (part.status_code, part.data, part.headers["Content-Range"]) == (206, b"RI", f"bytes 0-1/{len(whole)}")
    assert script.get(f"audio/{turn}/0", headers={"Range": "bytes=99-"}).data == whole[99:]
    assert script.get(f"audio/{turn}/0", headers={"Range": "bytes=9999999-"}).status_code == 416
    assert not {"ETag", "Last-Modified", "Content-Disposition"} & {*part.headers.keys()}


def test_every_route_needs_the_token_and_no_other_file_is_served():
    script = Script()
    turn, client = script.hear()[0], script.app.test_client()
    for token in ("", "/", "/é", script.base[:-2], script.base[:-1] + "0"):
        for path in ("", "/", "/page.js", f"/audio/{turn}/0", "/state", "/answer", "/undo"):
            assert {client.get(token + path).status_code, client.post(token + path, json={}).status_code} == {403}
    for path in ("answers.sqlite", "../key.txt", "%2e%2e%2fapp.py", "static/x", "audio/1/0", f"audio/{turn}/2"):
        assert script.get(path).status_code == 404
    assert client.get(script.base[:-1], follow_redirects=True).status_code == 200
    for response in (script.get(""), script.get("missing"), client.get("/")):
        assert response.headers["Referrer-Policy"] == "no-referrer"
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]


def test_posts_from_elsewhere_and_malformed_ones_are_refused():
    script = Script()
    for headers in (
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://localhost:1"},
    ):
        assert script.post("state", headers=headers).status_code == 403
    assert script.post("state", headers={"Origin": "http://localhost"}).status_code == 200
    assert script.app.test_client().post(script.base + "state", data='{"listener": "one"}').status_code == 415
    assert script.post("state", "x" * 5000).status_code == 413
    for body in ({}, {"turn": []}, {"turn": "\ud800", "answer": "same"}, {"turn": "a", "answer": ["same"]}):
        assert script.post("answer", **body).status_code == 400
    for name in ("", " ", "x" * 61, "a\0", "a\ud800", "a\N{RIGHT-TO-LEFT OVERRIDE}", 7, None):
        assert script.post("state", name).status_code == 422


def test_a_scripted_answer_needs_both_clips_counts_once_and_can_be_taken_back():
    script = Script()
    turn = script.post("state").json["turn"]
    script.get(f"audio/{turn}/0")
    assert script.post("answer", turn=turn, answer="same").status_code == 422
    script.hear()
    assert not script.post("answer", "two", turn=turn, answer="same").json["saved"]
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: script.post("answer", turn=turn, answer="same").json, range(4)))
    assert all(reply == replies[0] and reply["saved"] and reply["done"] == 1 for reply in replies)
    assert not script.post("answer", turn=turn, answer="different").json["saved"]
    first, (second, _) = saved(), script.answer(count=1)[0]
    assert script.post("undo", turn=turn).json["done"] == 2
    for _ in range(2):
        state = script.post("undo", turn=second).json
        assert (state["done"], state["heard"], state["last"]) == (1, True, None)
    assert not script.post("answer", turn=second, answer="same").json["saved"]
    assert saved().equals(first)
    assert script.post("answer", turn=state["turn"], answer="same").json["last"] == state["turn"]


def test_a_restart_keeps_the_link_the_place_and_every_scripted_answer(folder):
    script = Script()
    script.answer("Listener One", 5)
    turn, before = script.hear("Listener One")[0], saved()
    again = Script(write_key(folder / "reversed.txt", PAIRS[::-1]))
    state = again.post("state", " listener  ONE").json
    assert (again.base, state["turn"], state["done"], state["listener"]) == (script.base, turn, 5, "Listener One")
    other = Script(write_key(folder / "other.txt", [("spk2-take0", "spk2-take1", True)]))
    assert other.post("answer", "Listener One", turn=turn, answer="same").json["saved"]  # it was on its way
    assert other.get(f"audio/{turn}/0").status_code == 404
    other.post("undo", "Listener One", turn=turn)
    assert len(other.answer("Listener One")) == 1
    Script(pairs=4, seed=3).answer("Listener One")
    last = Script(new_link=True)
    last.answer("Listener One")
    assert last.base != script.base
    assert saved().head(5).equals(before)
    assert saved().select("model", "test").n_unique() == len(saved()) == 13


def test_a_pair_with_scripted_answers_cannot_change_its_meaning(folder):
    flipped = write_key(folder / "flipped.txt", [(model, test, not same) for model, test, same in PAIRS])
    Script(flipped)
    Script().answer()
    before = saved()
    with pytest.raises(InputError, match=r"12 pairs that would now mean something else: spk0-take0 .*it was a target"):
        Script(flipped)
    write_corpus(folder, seconds=0.5)
    with pytest.raises(InputError, match="other audio was played"):
        Script()
    assert saved().equals(before)


def test_other_files_are_refused_and_left_alone(folder):
    Script(answers="newer.sqlite")
    for name, statement in (("newer.sqlite", "PRAGMA user_version = 2"), ("foreign.db", "CREATE TABLE t (x)")):
        with closing(sqlite3.connect(name)) as database:
            database.execute(statement)
    (folder / "cut.sqlite").write_bytes((folder / "newer.sqlite").read_bytes()[:200])
    cases = {
        "newer.sqlite": "format 2",
        "foreign.db": "another program",
        "cut.sqlite": "cannot be used",
        "key.txt": ".",
    }
    for name, message in cases.items():
        before = (folder / name).read_bytes(), (folder / name).stat().st_mode
        with pytest.raises(InputError, match=message):
            Script(answers=name)
        with pytest.raises(InputError, match=message):
            evalframe.analyze_answers(name)
        assert ((folder / name).read_bytes(), (folder / name).stat().st_mode) == before


def test_all_bad_audio_is_named_before_serving(folder):
    (folder / "spk0-take1.flac").unlink()
    (folder / "spk1-take1.flac").write_text("no audio")
    soundfile.write(folder / "spk2-take1.flac", np.zeros(999), 8000)
    with pytest.raises(InputError) as refusal:
        Script(write_key(folder / "more.txt", [*PAIRS, ("english", "SPK0-take2", False)]))
    for text in (
        "spk0-take1.flac: No such",
        "spk1-take1.flac cannot",
        "is silent",
        "--ids loose",
        "english",
        "--enroll",
    ):
        assert text in str(refusal.value)
    assert not (folder / "answers.sqlite").exists()


def test_audio_that_goes_missing_is_named_only_in_the_terminal(folder, caplog):
    script = Script(write_key(folder / "one.txt", PAIRS[:1]))
    (folder / "spk0-take0.flac").unlink()
    response = script.get(f"audio/{script.post('state').json['turn']}/0")
    assert response.status_code == 500
    assert "spk0" not in response.text
    assert "spk0-take0.flac" in caplog.text


def test_enrolment_recordings_share_the_time_and_a_side_is_one_channel(folder):
    (folder / "calls").mkdir()
    for name in ("w", "x", "y", "z"):
        soundfile.write(folder / f"calls/{name}.wav", np.c_[tone(200, 12, 8000), tone(400, 12, 8000)] / 2, 8000)
    (folder / "enroll.txt").write_text("m w:a x:a y:a\n")
    (folder / "sides.csv").write_text("Hard trials\r\n\r\nModel;Test;Side;Label\r\nm;z;B;IMP\r\n")
    _, wavs = Script("sides.csv", audio="calls", enroll="enroll.txt", seconds=10).hear()
    assert [soundfile.info(io.BytesIO(wav)).duration for wav in wavs] == [10 + clips.PAUSE_SECONDS, 10]
    assert list(map(pitch_of, wavs)) == [200, 400]


def test_samples_are_seeded_nested_and_balanced(folder, monkeypatch, caplog):
    key = keys.open_key(protocol_of(write_key(folder / "long.txt", [("m", f"t{n}", n < 30) for n in range(12_000)])))

    def drawn(size, balanced=False, seed=0):
        return {*keys.draw_pairs(key, size, balanced, seed).select("test", "label").rows()}

    sample = drawn(50)
    assert drawn(20) < sample != drawn(50, seed=1)
    for size, each in ((20, 10), (None, 30), (100, 30)):
        assert sorted(label for _, label in drawn(size, True)) == ["nontarget"] * each + ["target"] * each
    assert "only 30 targets" in caplog.text
    for size, message in ((None, "12,000 trials.*--pairs"), (0, "from 1 to 10,000"), (10_001, "from 1 to 10,000")):
        with pytest.raises(InputError, match=message):
            drawn(size)
    monkeypatch.setattr("evalframe.formats.files.BLOCK_BYTES", 50_000)
    key = keys.open_key(
        protocol_of(write_key(folder / "back.txt", [("m", f"t{n}", n < 30) for n in range(12_000)][::-1]))
    )
    assert drawn(50) == sample


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("utt2lang", "spk0-take0 english\nspk1-take0 french\n", "of languages"),
        ("list.txt", "spk0-take0 spk0-take1\n", "lacks labels"),
        ("torn.txt", "spk0-take0 spk0-take1 target\nspk0-take0 spk0-take1 nontarget\n", "both labels: line 1"),
    ],
)
def test_lists_that_cannot_be_listened_to(folder, name, text, message):
    (folder / name).write_text(text)
    with pytest.raises(InputError, match=message):
        Script(name)


def test_a_run_gives_its_hard_list_and_its_audio(folder):
    scores = pl.DataFrame(PAIRS, ["model", "test", "same"], orient="row")
    scores = scores.select("model", "test", score=pl.col("same").cast(pl.Float64) + pl.Series([-2, *[0] * 10, 2]))
    for name in ("a.tsv", "b.tsv"):
        scores.write_csv(name, separator="\t")
    index = evalframe.eval(["a.tsv", "b.tsv"], key="key.txt", out="run", report=False, progress=False).index

    def with_entry(**entry):
        index["sets"][0].update(entry)
        (folder / "run/run.json").write_text(json.dumps(index))

    with_entry(hard_list=None, protocol=None)
    with pytest.raises(InputError, match="no list of hard trials"):
        Script("run")
    with_entry(hard_list="common-hard-trials.tsv")
    with pytest.raises(InputError, match="Give --audio"):
        Script("run", audio=None)
    with_entry(protocol=protocol_of("key.txt", audio="manifest.tsv", where="x = 1").model_dump(mode="json"))
    hard = len(pl.read_csv("run/common-hard-trials.tsv", separator="\t"))
    for trials in ("run", "run/common-hard-trials.tsv"):
        assert Script(trials, audio=None).post("state").json["total"] == hard
    with_entry(protocol={"task": "language"})
    with pytest.raises(InputError, match="of languages"):
        Script("run")


def test_only_an_address_beyond_loopback_gets_a_warning(caplog):
    assert [origin_of("127.0.0.1", 80), origin_of("::1", 80)] == ["http://127.0.0.1:80", "http://[::1]:80"]
    assert not caplog.text
    assert "0.0.0.0" not in origin_of("0.0.0.0", 80)
    assert "not encrypted" in caplog.text


def test_the_command_prints_its_link_and_ends_on_ctrl_c():
    call = [sys.executable, "-m", "evalframe", "listen", "key.txt", "--audio", "manifest.tsv", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell's background jobs ignore Ctrl-C, and their children would too.
    with subprocess.Popen(call, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **pipes) as server:
        try:
            link = next(line.strip() for line in server.stderr if line.startswith("http"))
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\w{32}/", link)
            with urlopen(link) as response:
                assert b"Listening test" in response.read()
            with pytest.raises(InputError, match="another --port"):
                Script(port=urlsplit(link).port)
        finally:
            server.send_signal(signal.SIGINT)
        out, said = server.communicate(timeout=20)
    assert (server.returncode, out, said) == (0, "", "Stopped. Next: evalframe listen --analyze answers.sqlite\n")


def test_scripted_answers_are_analysed_and_exported_without_the_extra(folder, monkeypatch):
    script = Script()
    for name in ("=1+1", "<b>'); --", 'a "b" c'):
        script.answer(name, 3)
    for module in ("flask", "waitress"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=r"\.\[listen\]"):
        Script()
    stored = evalframe.analyze_answers("answers.sqlite", same="scene", by="test_scene", export="table.tsv")
    assert "'=1+1" in (folder / "table.tsv").read_text()
    assert evalframe.analyze_answers("table.tsv", same="scene", by="test_scene").results == stored.results
    with pytest.raises(InputError, match="one of the inputs"):
        evalframe.analyze_answers("table.tsv", export="answers.sqlite")
    (folder / "later.tsv").write_text((folder / "manifest.tsv").read_text().replace("street", "Studio"))
    later = evalframe.analyze_answers("answers.sqlite", same="scene", meta="later.tsv")
    assert [one["value"] for one in later.results["conditions"]] == ["same scene"]


def test_answers_are_not_pooled_with_those_to_other_audio_of_the_same_ids(folder):
    Script().answer("script", 99)
    for path in folder.glob("*.flac"):
        samples, rate = soundfile.read(path)
        soundfile.write(path, samples[::-1], rate)
    with pytest.raises(InputError, match="other audio was played"):
        Script()


def test_a_condition_that_a_restart_gives_anew_replaces_the_earlier_one(folder):
    rows = [f"{model},{test},{int(same)},old" for model, test, same in PAIRS]
    (folder / "first.csv").write_text("\n".join(["model,test,label,scene", *rows]))
    Script("first.csv").answer()
    Script()
    found = evalframe.analyze_answers("answers.sqlite", by="scene").results["conditions"]
    assert [one["value"] for one in found] == ["studio", "studio/street"]
