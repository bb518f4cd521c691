"""The web application. Every address starts with the token, and no reply depends on a pair's ids or label."""

import hmac
import logging
from collections.abc import Mapping
from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from flask import Flask, Response, abort, redirect, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from evalframe.errors import InputError
from evalframe.formats.answers import ANSWER_WORDS
from evalframe.listening import turns
from evalframe.listening.clips import Clip, wav_of
from evalframe.listening.database import transaction

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 4096
PAGE = {"index.html": "text/html", "page.css": "text/css", "page.js": "text/javascript", "icon.svg": "image/svg+xml"}
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "media-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
WRONG_LINK = "This link is incomplete or no longer valid. Ask whoever runs the listening test for the whole link."


def create_app(answers: Path, token: str, clips: Mapping[int, tuple[Clip, Clip]]) -> Flask:
    """`clips` are by the ids that their pairs have in the file of `answers`."""
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    _guard(app, token)

    # By the turn, since a recording that came faster for being cached would show that it was in another pair.
    @lru_cache(maxsize=16)  # a browser asks for one clip in several ranges
    def wav(handle: str, pair: int, clip: int) -> bytes:
        return wav_of(clips[pair][clip])

    @app.get("/<_token>")
    def without_slash(_token: str) -> ResponseReturnValue:
        return redirect(f"{token}/")

    @app.get("/<_token>/")
    @app.get("/<_token>/<name>")
    def page(_token: str, name: str = "index.html") -> Response:
        if name not in PAGE:
            abort(404)
        return Response((files(__package__) / "page" / name).read_bytes(), mimetype=PAGE[name])

    @app.get("/<_token>/audio/<handle>/<int(max=1):clip>")
    def audio(_token: str, handle: str, clip: int) -> ResponseReturnValue:
        with transaction(answers, writes=False) as database:
            if (pair := turns.pair_of(database, handle)) not in clips:
                abort(404)
        data = wav(handle, pair, clip)
        with transaction(answers) as database:
            turns.note_fetched(database, handle, clip)
        return Response(data, mimetype="audio/wav").make_conditional(request, True, len(data))

    @app.post("/<_token>/<any(state, answer, undo):action>")
    def act(_token: str, action: str) -> dict[str, Any]:
        body, reply = request.get_json(), {}
        if not isinstance(body, dict) or not (action == "state" or _is_handle(body.get("turn"))):
            abort(400)
        if action == "answer" and body.get("answer") not in ANSWER_WORDS.values():
            abort(400)
        with transaction(answers) as database:
            listener = turns.Listener(database, clips.keys(), body.get("listener"))
            if action == "answer":
                reply["saved"] = listener.answer(body["turn"], body["answer"])
            elif action == "undo":
                listener.take_back(body["turn"])
            return reply | listener.state()

    return app


def _is_handle(value: object) -> bool:
    return isinstance(value, str) and value.isalnum()


def _is_cross_site() -> bool:
    """Browsers state the site only to HTTPS and loopback. Posts must also be JSON, which no other site may send."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site != "same-origin"
    return bool(request.origin) and request.origin != "null" and urlsplit(request.origin).netloc != request.host


def _plain(text: str, status: int) -> Response:
    return Response(text, status, mimetype="text/plain")


def _guard(app: Flask, token: str) -> None:
    """The token is in the path and not in a cookie, which the browser would hand to every port of the host."""

    @app.before_request
    def admit() -> Response | None:
        if not hmac.compare_digest(request.path.split("/")[1].encode(), token.encode()):
            return _plain(WRONG_LINK, 403)
        if request.method == "POST" and _is_cross_site():
            return _plain("Answers are taken only from the test's own page.", 403)
        return None

    @app.after_request
    def secure(response: Response) -> Response:
        response.headers.update(HEADERS)
        return response

    @app.errorhandler(turns.Refused)
    def refused(error: turns.Refused) -> Response:
        return _plain(str(error), 422)

    @app.errorhandler(Exception)
    def failed(error: Exception) -> ResponseReturnValue:
        if isinstance(error, HTTPException):
            return error
        # The cause names files, so only the terminal learns it.
        log.warning("A listener's request failed: %s", error, exc_info=not isinstance(error, InputError))
        return _plain("The server has a problem. Tell whoever runs the listening test.", 500)
