"""Miniature simulated corpora in the layouts of the public ones. Each returns the truth about what it wrote."""

from dataclasses import dataclass, field
from itertools import count, product

import numpy as np
import soundfile

from evalframe.api.simulation import RATE, VOWELS_HZ, _speak

LRE05 = ["English", "Hindi", "Japanese", "Korean", "Mandarin", "Spanish", "Tamil"]
LRE03 = [*LRE05, "Arabic", "Farsi", "French", "German", "Vietnamese"]


@dataclass
class Truth:
    """`voices` has the speaker or language of each (file, channel). A part's trials are (model, test, is target)."""

    folder: object
    voices: dict = field(default_factory=dict)
    trials: dict = field(default_factory=dict)

    def audio(self, name, voice, side=None, rate=RATE):
        """With a side, the other one has a stranger."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        voices = [voice] if side is None else [voice, f"stranger {name}"][:: 1 if side == "a" else -1]
        self.voices |= {(path, channel): one for channel, one in enumerate(voices, 1)}
        samples = np.repeat(np.transpose([speech(one, name) for one in voices]), rate // RATE, axis=0)
        coding = {"format": "NIST", "subtype": "ULAW"} if path.suffix.lower() == ".sph" else {}
        soundfile.write(path, samples, rate, **coding)

    def text(self, name, rows, separator=" "):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            "".join((row if isinstance(row, str) else separator.join(map(str, row))) + "\n" for row in rows)
        )


def speech(voice, name, seconds=0.8):
    own, random = np.random.default_rng(list(voice.encode())), np.random.default_rng(list(f"{voice}{name}".encode()))
    samples = _speak(random, own.uniform(90, 240), VOWELS_HZ * own.normal(1, 0.1, VOWELS_HZ.shape), seconds)
    samples = samples[: int(seconds * RATE)]
    return 0.3 * samples / np.abs(samples).max() + random.normal(0, 0.001, len(samples))


@dataclass(frozen=True)
class Take:
    name: str
    speaker: str
    gender: str
    side: str
    number: int


def takes(prefix, speakers, each):
    """Names that say nothing of the speaker."""
    numbers = np.random.default_rng(0).permutation(speakers * each)
    return [
        Take(f"{prefix}{numbers[at]:03}", f"{prefix}{100 + speaker}", "mf"[speaker % 2], "ab"[at % 3 % 2], number)
        for at, (speaker, number) in enumerate(product(range(speakers), range(each)))
    ]


def evaluation(truth, part, speakers=12, enrolled=2):
    """A model from each of a speaker's first recordings, and two tests. No trial crosses genders."""
    own = takes(part[0], speakers, enrolled + 2)
    models = {f"{ord(part[0])}{at:02}": take for at, take in enumerate(own) if take.number < enrolled}
    tests = [take for take in own if take.number >= enrolled]
    trials = [(model, one, test) for model, one in models.items() for test in tests if one.gender == test.gender]
    truth.trials[part] = {(model, test.name, one.speaker == test.speaker) for model, one, test in trials}
    return models, tests, trials


def label(one, test):
    return "target" if one.speaker == test.speaker else "nontarget"


def by_gender(models):
    return {word: {name: one for name, one in models.items() if one.gender == word[0]} for word in ("male", "female")}


def sre06(truth):
    models, tests, trials = evaluation(truth, "eval")
    truth.trials["eval"] = {(f"m{model}", *rest) for model, *rest in truth.trials["eval"]}
    for word, own in by_gender(models).items():
        rows = [(f"M{model}", f"{one.name}.sph:{one.side.upper()}") for model, one in own.items()]
        truth.text(f"LDC2011S09/data/train/{word}/1conv4w.trn", rows)
        truth.text(f"LDC2011S09/data/train/{word}/8conv4w.trn", [(f"M8{word}", "gone.sph:A,lost.sph:B")])
    for one in models.values():
        truth.audio(f"LDC2011S09/data/train/data/{one.name}.sph", one.speaker, one.side)
    for test in tests:
        truth.audio(f"LDC2011S10/data/test/{test.name}.sph", test.speaker, test.side)

    def row(model, test, verdict, condition="1conv4w", name=None):
        return (
            name or test.name,
            condition,
            0,
            0,
            test.speaker,
            test.gender,
            test.side,
            "eng",
            0,
            model,
            *"00000",
            verdict,
        )

    rows = [row(f"m{model}", test, label(one, test)) for model, one, test in trials]
    first = f"m{trials[0][0]}"
    rows += [row("m8male", tests[0], "target"), row(first, tests[0], "target", "10sec4w", "short")]
    truth.text("keys/sre06_test_seg_key_v11a.txt", [*rows, row(first, tests[0], "bad", name="empty")])
    truth.text(
        "keys/sre06_model_key_v9.txt", [(f"m{model}", 0, one.speaker, one.gender) for model, one in models.items()]
    )


def flags(test, number):
    return ["YN"[(test.number + at) % 2] for at in range(number)]


def sre08(truth):
    models, tests, trials = evaluation(truth, "eval")
    for word, own in by_gender(models).items():
        rows = [(model, f"{one.name}.sph:{one.side.upper()}") for model, one in own.items()]
        truth.text(f"LDC2011S05/data/train/{word}/short2.trn", rows)
    for one in models.values():
        truth.audio(f"LDC2011S05/data/train/data/short2/{one.name}.sph", one.speaker, one.side)
    for test in tests:
        truth.audio(f"LDC2011S08/data/test/data/short3/{test.name}.sph", test.speaker, test.side)
    truth.audio(f"LDC2011S08/data/test/data/summed/{tests[0].name}.sph", "two people")
    keys = "LDC2011S08/data/keys/NIST_SRE08_KEYS.v0.1"
    rows = [(model, test.name, test.side, label(one, test), *flags(test, 8)) for model, one, test in trials]
    header = ("model_id", "segment_id", "channel", "trial_type", *(f"condition_{at}" for at in range(1, 9)))
    truth.text(f"{keys}/trial-keys/NIST_SRE08_short2-short3.trial.key", [header, *rows], ",")
    rows = [(model, one.gender, f"{one.name}:{one.side}", one.speaker) for model, one in models.items()]
    truth.text(f"{keys}/model-keys/NIST_SRE08_short2.model.key", rows, ",")


def sre10(truth):
    models, tests, trials = evaluation(truth, "coreext")
    for one in (*models.values(), *tests):
        truth.audio(f"eval/data/phonecall/tel/{one.name}.sph", one.speaker, one.side)
    rows = [(model, one.gender, f"phonecall/tel/{one.name}.sph:{one.side.upper()}") for model, one in models.items()]
    truth.text("eval/train/coreext.trn", [*rows, (1, "m", "phonecall/tel/gone.sph:A")])
    rows = [(model, test.name, test.side, label(one, test), "Y", *flags(test, 9)) for model, one, test in trials]
    truth.text("eval/keys/coreext-coreext.trialkey.csv", [*rows, (1, "gone", "a", "nontarget", *"N" * 10)], ",")
    rows = [(model, one.speaker) for model, one in models.items()]
    truth.text("eval/keys/coreext.modelkey.csv", [*rows, (1, "NOT_SCORED")], ",")


def sre16(truth):
    for part, root in (("eval", "data/eval/R149_0_1"), ("dev", "data/dev/R148_0_0")):
        models, tests, trials = evaluation(truth, part, 8, 3)
        # A speaker's second and third recordings enrol nothing but the model of all three.
        single = {model: one for model, one in models.items() if one.number < 2}
        truth.trials[part] = {one for one in truth.trials[part] if one[0] in single}
        enrolment = [
            (model, other.name, "a")
            for (model, one), other in product(single.items(), models.values())
            if other == one or (one.number == 1 and other.speaker == one.speaker)
        ]
        own = [*models.values(), *tests]
        for one in own:
            truth.audio(f"{root}/data/{'test' if one in tests else 'enrollment'}/{one.name}.sph", one.speaker)
        key = [(model, test.name, "a", label(one, test)) for model, one, test in trials if model in single]
        languages = {one.speaker: ("tgl", "yue")[int(one.speaker[1:]) // 4 % 2] for one in own}
        sides = [(f"c{one.name}", one.side, one.speaker, f"{one.speaker}-{one.number == 4}") for one in own]
        tables = {
            f"docs/sre16_{part}_enrollment": ["modelid\tsegment\tside", *enrolment],
            f"docs/sre16_{part}_trial_key": ["modelid\tsegment\tside\ttargettype", *key],
            f"docs/sre16_{part}_segment_key": ["segment\tcall_id", *((one.name, f"c{one.name}") for one in tests)],
            f"docs/sre16_{part}_enrollment_segment_key": [
                "segment\tcall_id",
                *((one.name, f"c{one.name}") for one in models.values()),
            ],
            "metadata/call_sides": ["call_id\tside\tsubject_id\tphone_id", *sides],
            "metadata/calls": ["call_id\tlanguage_id", *((f"c{one.name}", languages[one.speaker]) for one in own)],
            "metadata/subjects": [
                "A title",
                "subject_id\tsex",
                *sorted({(one.speaker, one.gender.upper()) for one in own}),
            ],
        }
        for name, rows in tables.items():
            truth.text(f"{root}/{name}.tsv", rows, "\t")
    for at, kind in enumerate(["major", "minor"] * 3):
        truth.audio(f"data/dev/R148_0_0/data/unlabeled/{kind}/u{at}.sph", f"unlabelled{at}")


def tabled(truth, part, names, columns, sided):
    """An evaluation from 2018 on. `names` are those of its key, enrolment and segment key."""
    models, tests, trials = evaluation(truth, part, 12 if "cts" in names[0] else 8)

    def is_video(one):
        return "cts" not in names[0] and int(one.speaker[1:]) >= 104

    def file(one):
        return one.name + (".flac" if is_video(one) else ".sph")

    trials = [(model, one, test) for model, one, test in trials if is_video(one) == is_video(test) or not sided]
    truth.trials[part] = {(model, test.name, one.speaker == test.speaker) for model, one, test in trials}
    own = {one: "test" if one in tests else "enrollment" for one in (*models.values(), *tests)}
    for one, partition in own.items():
        truth.audio(f"{part}/data/{partition}/{file(one)}", one.speaker, rate=RATE * (1 + is_video(one)))

    def cells(one, test):
        match = {"source_type_match": "NY"[is_video(one) == is_video(test)], "language_match": "NY"[test.number % 2]}
        known = {"num_enroll_segs": 1, "phone_num_match": "N", "source_type": "pstn", "test_set": "eval", **match}
        known |= {
            "gender": {"m": "male", "f": "female"}[one.gender],
            "data_source": "vast" if is_video(one) else "cmn2",
        }
        return [known[name] for name in columns.split()]

    side, a = ["side"] * sided, ["a"] * sided
    key = [(model, file(test), *a, label(one, test), *cells(one, test)) for model, one, test in trials]
    segments = [(file(one), one.speaker, {"m": "male", "f": "female"}[one.gender], kind) for one, kind in own.items()]
    tables = (
        [("modelid", "segmentid", *side, "targettype", *columns.split()), *key],
        [("modelid", "segmentid", *side), *((model, file(one), *a) for model, one in models.items())],
        [("segmentid", "subjectid", "gender", "partition"), *segments],
    )
    for name, rows in zip(names, tables, strict=True):
        truth.text(f"{part}/docs/{name}.tsv", rows, "\t")


CTS = "num_enroll_segs phone_num_match gender source_type data_source"
ENDINGS = ("trial_key", "enrollment", "segment_key")


def sre18(truth):
    for part in ("eval", "dev"):
        tabled(truth, part, [f"sre18_{part}_{ending}" for ending in ENDINGS], CTS, True)
    for at in range(4):
        truth.audio(f"dev/data/unlabeled/u{at}.sph", f"unlabelled{at}")


def sre19(truth):
    tabled(truth, "eval", [f"sre19_cts_challenge_{ending}" for ending in ENDINGS], f"{CTS} test_set", True)


def sre21(truth):
    for part in ("eval", "dev"):
        names = f"sre21_audio_{part}_trial_key", f"sre21_audio_{part}_enrollment", f"sre21_{part}_segment_key"
        tabled(truth, part, names, "num_enroll_segs phone_num_match gender source_type_match language_match", False)


def sre24(truth):
    for part in ("eval", "dev"):
        names = f"sre24_audio_{part}_trial_key", f"sre24_enrollment_{part}_model_key", f"sre24_audio_{part}_segment_key"
        tabled(truth, part, names, "gender source_type_match language_match", False)


def sitw(truth):
    for part in ("eval", "dev"):
        models, tests, trials = evaluation(truth, part, 6)
        for one in (*models.values(), *tests):
            truth.audio(f"sitw_database.v4/{part}/audio/{one.name}.flac", one.speaker, rate=16000)
        root = f"sitw_database.v4/{part}"
        truth.text(
            f"{root}/lists/enroll-core.lst", [(model, f"audio/{one.name}.flac") for model, one in models.items()]
        )
        words = {"target": "tgt", "nontarget": "imp"}
        rows = [(model, f"audio/{test.name}.flac", words[label(one, test)]) for model, one, test in trials]
        truth.text(f"{root}/keys/core-core.lst", rows)
        if part == "eval":  # dev's speakers follow from its target trials
            rows = [(f"audio/{one.name}.flac", one.speaker, one.gender, "video") for one in tests]
            truth.text(f"{root}/keys/meta.lst", rows)


def voxceleb(truth, first=10001, speakers=12, lists=True):
    """O has the last four speakers, H all but the first four, and E all."""
    own = {
        f"id{first + speaker:05}": [f"V-{speaker}_{video}/0000{video}" for video in range(3)]
        for speaker in range(speakers)
    }
    clips = [(speaker, f"{speaker}/{clip}.wav") for speaker, names in own.items() for clip in names]
    for speaker, clip in clips:
        truth.audio(f"{'test' if speaker in list(own)[-4:] else 'dev'}/wav/{clip}", speaker, rate=16000)
    if not lists:
        return
    for part, name, start in (("o", "veri_test2", -12), ("h", "list_test_hard2", 12), ("e", "list_test_all2", 0)):
        pairs = [(a, b) for at, a in enumerate(clips[start:]) for b in clips[start:][at + 1 : at + 9]]
        truth.text(f"{name}.txt", [(int(a[0] == b[0]), a[1], b[1]) for a, b in pairs])
        truth.trials[part] = {(a[1], b[1].removesuffix(".wav"), a[0] == b[0]) for a, b in pairs}
    truth.text("veri_test.txt", [(1, clips[0][1], clips[1][1])])
    rows = [(speaker, "A_Name,_Jr.", "mf"[at % 2], "New Zealand", "dev") for at, speaker in enumerate(own)]
    truth.text("vox1_meta.csv", ["VoxCeleb1 ID\tVGGFace1 ID\tGender\tNationality\tSet", *rows], "\t")


def librispeech(truth, training=6, chapters=2):
    numbers, rows = count(19), [";ID  |SEX| SUBSET           |MINUTES| NAME"]
    for subset, speakers in (("test-clean", 3), ("test-other", 1), ("dev-clean", 4), ("train-clean-100", training)):
        for speaker in (next(numbers) for _ in range(speakers)):
            rows.append(f"{speaker:<5}| {'MF'[speaker % 2]} | {subset:<17}| 25.03 | |odd| name")
            for chapter, take in product(range(700, 700 + chapters), range(2)):
                name = f"LibriSpeech/{subset}/{speaker}/{chapter}/{speaker}-{chapter}-{take:04}.flac"
                truth.audio(name, str(speaker), rate=16000)
    truth.text("LibriSpeech/SPEAKERS.TXT", ["; The readers.", *rows])


def segments(truth, folder, languages, first, calls=2):
    """Each call has a cut of each duration."""
    cuts = list(product(languages, range(calls), (3, 10, 30)))
    for at, (language, call, duration) in enumerate(cuts):
        name, side = f"lid{first + at:05}", "ab"[at % 2]
        truth.audio(f"{folder}/test/{duration}/{name}.sph", language.lower(), side if at % 5 == 0 else None)
        yield name, language, f"{first}_{language}{call}", side, duration


def lre03(truth):
    rows = list(segments(truth, "data/lid03e1", [*LRE03, "Russian"], 1, 1))
    key = [
        (name.upper(), spoken, call, {"a": "A1", "b": "B2"}[side], seconds, 1, "F", 0, "CFRND")
        for name, spoken, call, side, seconds in rows
    ]
    truth.text("docs/LID03_KEY.v3", key)
    for part in ("lid96d1", "lid96e1"):  # their names repeat
        rows = [(f"{at:04x}", language) for at, language in enumerate(LRE03 * 2)]
        rows = [(name, {"English": "English.General"}.get(language, language)) for name, language in rows]
        for name, language in rows:
            truth.audio(f"data/{part}/test/30/{name}.sph", language.partition(".")[0].lower())
        truth.text(f"data/{part}/test/30/seg_lang.ndx", rows)


def lre05(truth):
    rows = segments(truth, "data/lid05e1", [*LRE05, "German"], 500, 3)
    key = [
        (name, spoken, "std,std", call, side.upper(), 1, seconds, "OHSU", "F", "na", "na")
        for name, spoken, call, side, seconds in rows
    ]
    truth.text("data/lid05e1/lid05e_key_v2.txt", ["# segment language dialect ...", *key])


def three_languages(truth):
    """A user's own protocol."""
    lists = {"enroll": 8, "trials": 8, "cohort": 2}
    rows = {
        name: [(f"{one}/{name}{at}", one) for one, at in product(LRE05[:3], range(size))]
        for name, size in lists.items()
    }
    for name, own in rows.items():
        truth.text(f"{name}.tsv", [("utt", "language"), *own], "\t")
        for utt, language in own:
            truth.audio(f"audio/{utt}.wav", language)
    keys = ['task = "language"', 'audio = "audio"', 'enroll = "enroll.tsv"', 'trials = "trials.tsv"']
    truth.text("experiment.toml", ["[protocol]", *keys, 'z_cohort = "cohort.tsv"', "[systems.glds]"])


def simulate(layout, folder, **sizes):
    truth = Truth(folder.resolve())
    layout(truth, **sizes)
    return truth
