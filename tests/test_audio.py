import csv

import numpy as np
import pytest
import soundfile

from evalframe.errors import UnusableUtterance
from evalframe.formats.audio import Recording, find_audio, probe, read


def tone(hertz, rate=8000, seconds=2):
    return 0.4 * np.sin(2 * np.pi * hertz * np.arange(seconds * rate) / rate)


def peak_hertz(samples, rate):
    return np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)


def test_every_real_sphere_file_matches_its_reference_sample_for_sample(real_data):
    folder = real_data / "sphere"
    rows = list(csv.DictReader((folder / "manifest.tsv").read_text().splitlines(), delimiter="\t"))
    assert {row["path"] for row in rows} == {path.name for path in folder.glob("*.sph")}
    for row in rows:
        reference, rate = soundfile.read(folder / row["reference"], dtype="int16", always_2d=True)
        for channel, expected in enumerate(reference.T, 1):
            path = str(folder / row["path"])
            np.testing.assert_array_equal(read(Recording(path, channel)) * 32768, expected, row["path"])
            segment = read(Recording(path, channel, 0.25, 0.75)) * 32768
            np.testing.assert_array_equal(segment, expected[rate // 4 : 3 * rate // 4], row["path"])
            assert probe(Recording(path, channel)).seconds == int(row["frames"]) / rate


def test_a_cut_shorten_file_is_named(real_data, tmp_path):
    (tmp_path / "cut.sph").write_bytes((real_data / "sphere/ulaw_shorten_1ch.sph").read_bytes()[:9000])
    with pytest.raises(UnusableUtterance, match=r"cut\.sph"):
        read(Recording(str(tmp_path / "cut.sph")))


@pytest.mark.parametrize(
    ("format", "subtype"),
    [("WAV", "PCM_16"), ("WAV", "FLOAT"), ("FLAC", "PCM_24"), ("OGG", "VORBIS"), ("OGG", "OPUS"), ("MP3", None)]
    + [("NIST", subtype) for subtype in ("PCM_16", "ULAW", "ALAW")],
)
def test_a_channel_and_segment_of_each_format_are_resampled(tmp_path, format, subtype):
    second = np.r_[tone(700, 16000, 1), tone(1500, 16000, 1)]
    soundfile.write(tmp_path / "audio", np.c_[tone(400, 16000), second], 16000, subtype, format=format)
    samples = read(Recording(str(tmp_path / "audio"), 2, 1.25, 1.75), 8000)
    assert (len(samples), peak_hertz(samples, 8000)) == (4000, 1500)
    assert samples[1500:].std() == pytest.approx(0.4 / 2**0.5, rel=0.1)


def test_a_sphere_header_of_2048_bytes_is_not_read_as_samples(tmp_path):
    samples = np.arange(-500, 500, dtype="<i2")
    fields = "channel_count -i 1\nsample_count -i 1000\nsample_rate -i 8000\nsample_n_bytes -i 2\n"
    header = f"NIST_1A\n   2048\n{fields}sample_byte_format -s2 01\nend_head\n".ljust(2048)
    (tmp_path / "long.sph").write_bytes(header.encode() + samples.tobytes())
    np.testing.assert_array_equal(read(Recording(str(tmp_path / "long.sph"))) * 32768, samples)


@pytest.mark.parametrize(
    ("name", "place", "message"),
    [
        ("stereo.wav", (), "2 channels; give a side"),
        ("stereo.wav", (3,), "no channel 3"),
        ("stereo.wav", (1, 1, 9), "ends at 2.00 s"),
        ("stereo.wav", (1, 5), "ends at 2.00 s"),
        ("empty.wav", (), "no samples"),
        ("text.wav", (), "cannot be decoded"),
        ("text.raw", (), "cannot be decoded"),
        ("absent.wav", (), "No such file"),
    ],
)
def test_the_header_reveals_an_unusable_recording(tmp_path, name, place, message):
    soundfile.write(tmp_path / "stereo.wav", np.c_[tone(400), tone(500)], 8000)
    soundfile.write(tmp_path / "empty.wav", np.empty(0), 8000)
    for text in ("text.wav", "text.raw"):
        (tmp_path / text).write_text("not audio")
    with pytest.raises(UnusableUtterance, match=message):
        probe(Recording(str(tmp_path / name), *place))


def test_folders_are_searched_through_links_without_looping(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "corpus").mkdir()
    for name in ("elsewhere/a.WAV", "elsewhere/._a.wav", "elsewhere/notes.txt"):
        (tmp_path / name).touch()
    (tmp_path / "corpus/speaker").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "corpus/loop").symlink_to(tmp_path / "corpus")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "corpus")
    assert find_audio(tmp_path / "corpus") == [tmp_path / "corpus/speaker/a.WAV"]
