"""A look into an ONNX file before the runtime gets it, which would follow its references to other files.

The file is a protocol buffer. Only the fields that lead to tensors and operators are read.
"""

from collections.abc import Iterator

from evalframe.errors import InputError

# For each message of onnx.proto, the numbers of the fields that hold further ones.
NESTED = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "training": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {},
}
EXTERNAL_DATA = ("tensor", 13)
OPERATOR = ("node", 4)
COMPILED_OPERATOR = b"EPContext"
VARINT, SIZED = 0, 2
FIXED_SIZES = {1: 8, 5: 4}
LONGEST_VARINT = 10


def refuse_unless_self_contained(model: memoryview, title: str) -> None:
    waiting = [("model", model)]
    try:
        while waiting:
            message, data = waiting.pop()
            for number, content in _sized_fields(data):
                if (message, number) == EXTERNAL_DATA:
                    raise InputError(
                        f"{title} keeps weights in other files, which are never read. "
                        "Save it as one file: onnx.save(onnx.load(old), new)."
                    )
                if (message, number) == OPERATOR and content == COMPILED_OPERATOR:
                    raise InputError(
                        f"{title} holds compiled code, which is never run. Use the model that it came from."
                    )
                if number in NESTED[message]:
                    waiting.append((NESTED[message][number], content))
    except ValueError as error:
        raise InputError(f"{title} is no ONNX model, or only part of one.") from error


def _sized_fields(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The number and content of each field that is a string or a message."""
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        number, wire_type = divmod(tag, 8)
        if not 0 < number < 1 << 29:
            raise ValueError("no field number")
        if wire_type == VARINT:
            _, at = _varint(data, at)
        elif wire_type == SIZED:
            size, at = _varint(data, at)
            yield number, data[at : at + size]
            at += size
        elif wire_type in FIXED_SIZES:
            at += FIXED_SIZES[wire_type]
        else:
            raise ValueError("no wire type of ONNX")
    if at > len(data):
        raise ValueError("a field passes the end")


def _varint(data: memoryview, start: int) -> tuple[int, int]:
    """A number of seven bits per byte, and where it ends."""
    value = 0
    for place, byte in enumerate(data[start : start + LONGEST_VARINT]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, start + place + 1
    raise ValueError("a number has no end")
