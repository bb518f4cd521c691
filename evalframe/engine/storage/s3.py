"""A folder of the store on S3, where nothing can be renamed.

Files are created in their places only if absent, and the block's record last, which commits it. An attempt that finds
a place taken uploads its files aside instead, and its record says where. Only the files of the record that won are
ever copied over others.
"""

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cached_property
from itertools import islice
from threading import Condition
from typing import Any

import boto3
import numpy as np
from botocore import exceptions
from botocore.config import Config
from cachetools import LRUCache, cached

from evalframe.engine.storage.chunks import unseal
from evalframe.engine.storage.folders import (
    BLOCKS,
    RECORD,
    Describe,
    Entry,
    Folder,
    Parts,
    Stamp,
    attempt_name,
    record_name,
)
from evalframe.errors import SharedFault

REQUESTS_AT_ONCE = 8
DELETED_AT_ONCE = 1000  # S3's limit
TRIES = 5

CREDENTIALS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, here and on every worker."
ENDPOINT = "Check AWS_ENDPOINT_URL and the network, here and on every worker. What is finished is kept."
CONDITIONS = "The store needs a server that honours If-None-Match on PUT. Upgrade it, or use a folder."
REMEDIES = {
    "NoSuchBucket": "Create the bucket, or check its name and AWS_ENDPOINT_URL.",
    "NotImplemented": CONDITIONS,
    **dict.fromkeys(("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"), CREDENTIALS),
}


class Unavailable(SharedFault, OSError):
    """The server cannot be used as things are set up."""


@cached(LRUCache(4), condition=Condition())
def _client(process: int, environment: frozenset[tuple[str, str]]) -> Any:
    # The store has checksums of its own, and many servers lack those that boto3 would add.
    checksums = dict.fromkeys(("request_checksum_calculation", "response_checksum_validation"), "when_required")
    config = Config(connect_timeout=10, max_pool_connections=64, **checksums)
    return boto3.Session().client("s3", config=config)


class S3Folder(Folder):
    def __init__(self, bucket: str, prefix: str) -> None:
        self.bucket, self.prefix = bucket, prefix

    def _call(self, operation: str, **arguments: Any) -> dict[str, Any] | None:
        """The response with its body read; or None if the object is missing, too short, or exists and must not."""
        settings = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
        for tries_left in reversed(range(TRIES)):
            try:
                response = getattr(_client(os.getpid(), settings), operation)(Bucket=self.bucket, **arguments)
                return response | {"Body": response["Body"].read()} if "Body" in response else response
            except exceptions.ClientError as error:
                code, status = error.response["Error"].get("Code"), error.response["ResponseMetadata"]["HTTPStatusCode"]
                if (code in ("NoSuchKey", "404") and "Key" in arguments) or status in (412, 416):
                    return None
                if not (status == 409 and tries_left):  # another conditional write is under way
                    raise self._refusal(code or str(status)) from None
            except exceptions.ResponseStreamingError, exceptions.IncompleteReadError, exceptions.ReadTimeoutError:
                if not tries_left:
                    raise self._unavailable("the transfer breaks off", ENDPOINT) from None
            except (exceptions.BotoCoreError, ValueError) as error:
                reason = re.sub(r"[^\s/\"]*@", "", str(error)).rstrip(".")  # an endpoint may hold a password
                is_of_login = re.search("Credential|Profile|Token", type(error).__name__)
                raise self._unavailable(reason, CREDENTIALS if is_of_login else ENDPOINT) from None
            time.sleep(0.05 * 2 ** (TRIES - 1 - tries_left))
        raise AssertionError

    def _unavailable(self, reason: str, remedy: str) -> Unavailable:
        return Unavailable(f"Cannot use s3://{self.bucket}/{self.prefix}: {reason}. {remedy}")

    def _refusal(self, code: str) -> OSError:
        """The server's own message is left out, since it may repeat the credentials."""
        if code in ("AccessDenied", "403"):
            remedy = "The credentials must be valid, and may need the rights to list, get, put and delete there."
            return PermissionError(str(self._unavailable("access is denied", remedy)))
        other = "If it is full, make room, as with `evalframe store --clean`. What is finished is kept."
        return self._unavailable(f"the server answers {code}", REMEDIES.get(code, other))

    def read(self, name: str) -> bytes | None:
        response = self._call("get_object", Key=self.prefix + name)
        return response["Body"] if response else None

    def read_into(self, name: str, target: np.ndarray, start: int = 0) -> bool:
        response = self._call("get_object", Key=self.prefix + name, Range=f"bytes={start}-{start + len(target) - 1}")
        if not response or len(response["Body"]) != len(target):
            return False
        target[:] = np.frombuffer(response["Body"], np.uint8)
        return True

    def _put(self, name: str, parts: Parts, **condition: str) -> Stamp | None:
        response = self._call("put_object", Key=self.prefix + name, Body=(body := b"".join(parts)), **condition)
        return response and {"size": len(body), "etag": response["ETag"]}

    def write(self, name: str, content: bytes) -> None:
        self._put(name, [content])

    def create(self, name: str, parts: Parts) -> Stamp | None:
        return self._put(name, parts, IfNoneMatch="*")

    def make(self) -> None:
        pass

    def delete(self, name: str) -> None:
        self._call("delete_object", Key=self.prefix + name)

    def clear(self) -> None:
        keys = iter([{"Key": one["Key"]} for one in self._objects()])
        while some := list(islice(keys, DELETED_AT_ONCE)):
            response = self._call("delete_objects", Delete={"Objects": some, "Quiet": True}) or {}
            if errors := response.get("Errors"):
                raise self._refusal(errors[0]["Code"])

    def _objects(self) -> Iterator[dict[str, Any]]:
        page: dict[str, Any] = {}
        while response := self._call("list_objects_v2", Prefix=self.prefix, **page):
            yield from response.get("Contents", ())
            if not response["IsTruncated"]:
                return
            page = {"ContinuationToken": response["NextContinuationToken"]}

    def walk(self) -> Iterator[Entry]:
        for one in self._objects():
            if name := one["Key"].removeprefix(self.prefix):
                yield Entry(name, one["Size"], one["LastModified"].timestamp())

    @cached_property
    def _listed(self) -> dict[str, Stamp]:
        return {
            one["Key"].removeprefix(self.prefix): {"size": one["Size"], "etag": one["ETag"]} for one in self._objects()
        }

    def stamp(self, name: str) -> Stamp | None:
        if name in self._listed:
            return self._listed[name]
        response = self._call("head_object", Key=self.prefix + name)  # it may be newer than the listing
        return response and {"size": response["ContentLength"], "etag": response["ETag"]}

    def now(self) -> float:
        response = self._call("list_objects_v2", Prefix=self.prefix, MaxKeys=1) or {}
        return parsedate_to_datetime(response["ResponseMetadata"]["HTTPHeaders"]["date"]).timestamp()

    def blocks(self) -> set[str]:
        return {name.split("/")[1] for name in self._listed if name.startswith(f"{BLOCKS}/") and name.endswith(RECORD)}

    def commit(self, block: str, files: Mapping[str, Parts], describe: Describe) -> None:
        created = self.each(lambda path: self.create(path, files[path]), list(files))
        stamps = {path: stamp for path, stamp in zip(files, created, strict=True) if stamp}
        if len(stamps) == len(files):
            self.create(record_name(block), [describe(stamps, {})])
        elif self.read(record_name(block)) is None:
            attempt = attempt_name()
            stamps = {path: self._put(f"{attempt}/{at}", files[path]) or {} for at, path in enumerate(files)}
            self.create(record_name(block), [describe(stamps, {"attempt": attempt})])
            # A request that was repeated fails its own condition, so only the record tells who won.
            if (record := unseal(self.read(record_name(block)))) and record.get("attempt") == attempt:
                self.settle(block, record)
            with suppress(OSError):
                S3Folder(self.bucket, f"{self.prefix}{attempt}/").clear()

    def settle(self, block: str, record: Mapping[str, Any]) -> None:
        if "attempt" in record:
            aside = S3Folder(self.bucket, f"{self.prefix}{record['attempt']}/")
            for number, path in enumerate(record["objects"]):
                if str(number) in aside._listed:
                    self._copy(f"{record['attempt']}/{number}", path)
                vars(self).get("_listed", {}).pop(path, None)

    def _copy(self, source: str, name: str) -> None:
        """Whoever settles a block first removes the source, which servers report each in their own way."""
        try:
            origin = {"Bucket": self.bucket, "Key": self.prefix + source}
            self._call("copy_object", Key=self.prefix + name, CopySource=origin)
        except Unavailable:
            if self._call("head_object", Key=self.prefix + source):
                raise

    def withdraw(self, block: str) -> None:
        self.delete(record_name(block))

    def each[Item, Value](self, function: Callable[[Item], Value], items: Sequence[Item]) -> list[Value]:
        if len(items) < 2:
            return super().each(function, items)
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return list(pool.map(function, items))

    def require_safe_commits(self, name: str, content: bytes) -> None:
        with suppress(PermissionError):  # a reader commits nothing
            if self.create(name, [content]):
                raise self._unavailable("the server overwrites an object that it is told to keep", CONDITIONS)
