"""Reading our own copy of a body. What the app and the upstream exchange is never touched."""

import email.parser
import email.policy
import zlib
from typing import Any

import brotli
import msgspec
from backports import zstd

from jc_pipeline.shadow.proxy.messages import Body

MAX_BODY_BYTES = 32 << 20  # System One's own limit


class Unreadable(ValueError):
    """A body that is relayed but not recorded."""


def decompressed(body: Body, most: int = MAX_BODY_BYTES) -> bytes:
    encoding, limit = body.encoding.strip().lower(), most + 1
    try:
        if encoding in ("", "identity"):
            content = body.content
        elif encoding in ("gzip", "x-gzip", "deflate"):
            content = zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(body.content, limit)
        elif encoding == "zstd":
            content = zstd.ZstdDecompressor().decompress(body.content, limit)
        elif encoding == "br":
            content = brotli.Decompressor().process(body.content, output_buffer_limit=limit)
        else:
            raise Unreadable("unknown encoding")
    except (zlib.error, zstd.ZstdError, brotli.error):
        raise Unreadable("broken compression") from None
    if len(content) > most:
        raise Unreadable("too large")
    return content


def json_object(content: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(content, type=dict)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise Unreadable("not a JSON object") from None


def document_of(body: Body, most: int = MAX_BODY_BYTES) -> dict[str, Any]:
    """The JSON in a body. Of a multipart body, that is its first part."""
    content = decompressed(body, most)
    if body.media_type.lower().startswith("multipart/"):
        head = f"Content-Type: {body.media_type}\r\n\r\n".encode()
        first = next(email.parser.BytesParser(policy=email.policy.HTTP).parsebytes(head + content).iter_parts(), None)
        part = first.get_payload(decode=True) if first is not None else None
        content = part if isinstance(part, bytes) else b""
    return json_object(content)
