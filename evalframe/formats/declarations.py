"""The formats of trial lists, keys and score files. A format only says what its columns are."""

from dataclasses import dataclass

from evalframe.formats.ids import MODEL, SIDE, UTT

TARGET, NONTARGET, LEFT_OUT = 1, 0, -1
_TRUE, _FALSE = ("true", "yes", "y", "1", "1.0", "1,0", "+1"), ("false", "no", "n", "0", "0.0", "0,0", "-1", "-1.0")
_NONTARGET = ("nontarget", "non-target", "non_target", "non", "imp", "impostor", "known_nontarget", "unknown_nontarget")
LABELS = {
    **dict.fromkeys(("target", "tgt", "tar", "known_target", *_TRUE), TARGET),
    **dict.fromkeys((*_NONTARGET, *_FALSE), NONTARGET),
    **dict.fromkeys(("spoof", "bad", "unscored"), LEFT_OUT),
}
LRE07_SETS = ("closed_set", "open_set")
NO_DECISION = -1
DECISIONS = dict.fromkeys(("t", *_TRUE), 1) | dict.fromkeys(("f", *_FALSE), 0) | {"-": NO_DECISION}

# What a header may call each column, the best name first, without spaces, '_' and '-'.
SPELLINGS = {
    "model": (*MODEL, "imageid", "enrolid", "enrollfile", "reffile", "bioreftemplateid", "biorefreferenceid", "spk"),
    "test": ("test", "testid", "testfile", *UTT[:-1], "comfile", "probekey", "probetemplateid", "filename"),
    "side": SIDE,
    "label": ("label", "targettype", "target", "istarget", "asvlabel", "key", "truth"),
    "score": ("score", "llr", "scores", "asvscore", "similarity"),
    "decision": ("decision", "dec"),
    "gender": ("gender", "sex"),
    "model_speaker": ("modelspeaker", "enrollspeaker", "biorefsubjectid"),
    "test_speaker": ("testspeaker", "probesubjectid"),
    "spoofed": ("probeattacktype",),
}


@dataclass(frozen=True)
class Format:
    """A file with no header. In `columns`, '-' is a field to pass over and '...' any number of them.

    `legacy` marks NIST's files up to 2012, whose ids change case between files. `headed` ones have a first line
    whose words are not relied on.
    """

    names: str
    columns: str
    legacy: bool = False
    headed: bool = False
    of_languages: bool = False

    def fields(self, width: int) -> list[str] | None:
        """The columns' names for a file of so many fields, if it can have that many."""
        names = ["" if name == "-" else name for name in self.columns.split()]
        if names[-1] == "...":
            names[-1:] = [""] * (width - len(names) + 1)
        return names if len(names) == width else None

    def __str__(self) -> str:
        return f"{self.names.split()[0]} ({self.columns})"


def _flags(count: int) -> str:
    return " ".join(f"cc{number}" for number in range(1, count + 1))


_PLAIN = "kaldi sitw cnceleb bosaris sidekit"
FORMATS = (
    Format(f"{_PLAIN} wespeaker", "model test label"),
    Format(f"{_PLAIN} wespeaker asvspoof", "model test score"),
    Format(_PLAIN, "model test"),
    Format("kaldi", "score label"),
    Format("voxceleb voxsrc speechbrain", "label model test"),
    Format("voxsrc voxceleb", "score model test"),
    Format("wespeaker", "model test score label"),
    Format("wespeaker", "model test score label - - - -"),
    Format("speechbrain", "model test label score"),
    Format("nist sre06", "model gender test side", legacy=True),
    Format("nist sre08 sre10", "model gender test", legacy=True),
    Format("nist sre12", "model test side", legacy=True),
    Format("nist sre12", "model test side score", legacy=True),
    Format("nist sre16", "model test side label"),
    Format("nist sre04", "mcond adapt tcond gender model test decision score", legacy=True),
    Format("nist sre06 sre08", "mcond adapt tcond gender model test side decision score", legacy=True),
    Format("nist sre10", "mcond tcond gender model test side decision score", legacy=True),
    Format("nist sre06", "test tcond - - test_speaker gender side tlang - model - - - - - label ...", legacy=True),
    Format("nist sre08", f"model test side label {_flags(8)}", legacy=True, headed=True),
    Format("nist sre10", f"model test side label scored {_flags(9)}", legacy=True, headed=True),
    Format("nist sre12", f"model test side label - {_flags(5)} ...", legacy=True, headed=True),
    Format("lre05 lre03", "model duration test decision score", legacy=True, of_languages=True),
    Format("lre07", "task model set test decision score language", legacy=True, of_languages=True),
    Format("lre07", "task model set test decision score", legacy=True, of_languages=True),
    Format("alize", "gender model decision test score", legacy=True),
    Format("alize", "gender model decision test start end score", legacy=True),
    Format("asvspoof", "model test attack label"),
    Format("asvspoof", "attack label score"),
    Format("asvspoof", "model test codec transmission attack label trim subset"),
    Format("bob", "model_speaker test_speaker test score"),
    Format("bob", "model_speaker template test_speaker test score"),
    Format("bob", "label score"),
)
MATRICES = ("matrix", "lre17", "lre22")
LANGUAGE_LISTS = ("utt2lang", "lang2utt", "lre05", "lre07", "lre09", "lre17", "lre22")
FORMAT_NAMES = tuple(
    dict.fromkeys(["table", *MATRICES, *LANGUAGE_LISTS, *(name for one in FORMATS for name in one.names.split())])
)
