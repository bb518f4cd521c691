"""A program that decodes one utterance: 16-bit samples in, and its processor seconds and the phones out.

It imports nothing of evalframe, so that it starts quickly.
"""

import json
import sys
import time
from typing import Any


def decode(options: dict[str, Any], phone_lm: str | None, samples: bytes) -> list[str]:
    from pocketsphinx import Decoder, NGramModel

    # With mmap, a file that was cut short would be read past its end, with no error.
    decoder = Decoder(lm=None, dict=None, mmap=False, loglevel="ERROR", **options)
    if (rate := decoder.config["samprate"]) != options["samprate"]:  # feat.params overrides the options
        sys.exit(f"Its feat.params is for {rate:g} Hz, so set rate = {rate:g}")
    if phone_lm:  # the search would take a flat loop in place of a model that it cannot read
        NGramModel(decoder.config, decoder.logmath, phone_lm)
    decoder.add_allphone_file("phones", phone_lm)
    decoder.activate_search("phones")
    decoder.start_utt()
    decoder.process_raw(samples, full_utt=True)
    decoder.end_utt()
    return [segment.word for segment in decoder.seg() or ()]


if __name__ == "__main__":
    sys.path[:], options, phone_lm = json.loads(sys.argv[1])
    try:
        phones = decode(options, phone_lm, sys.stdin.buffer.read())
    except Exception as error:  # the caller shows it, and a traceback would bury the cause
        sys.exit(str(error))
    print(json.dumps([time.process_time(), phones]))
