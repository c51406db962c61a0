"""Reading our own copy of a body. What the app and the upstream exchange is never touched."""

import base64
import email.parser
import email.policy
import zlib
from typing import Any

import brotli
import msgspec
from backports import zstd

from jc_pipeline.core.dialects.sse import reply_body
from jc_pipeline.proxy.messages import Body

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
    content = decompressed(body, most)
    return (
        _multipart(body.media_type, content)
        if body.media_type.lower().startswith("multipart/")
        else json_object(content)
    )


def reply_in(body: Body) -> dict[str, Any] | None:
    """A chat API's reply, streamed or not. None for an error, or one that was cut short."""
    try:
        return reply_body(decompressed(body), body.media_type)
    except ValueError:
        return None


def _multipart(media_type: str, content: bytes) -> dict[str, Any]:
    """System One's form: the request first, then the images that its assets name."""
    head = f"Content-Type: {media_type}\r\n\r\n".encode()
    form = email.parser.BytesParser(policy=email.policy.HTTP).parsebytes(head + content)
    parts: dict[Any, Any] = {
        part.get_param("name", header="Content-Disposition"): part.get_payload(decode=True)
        for part in form.iter_parts()
    }
    document = json_object(next(iter(parts.values()), b""))
    for asset in (document.get("assets") or {}).values():
        if asset.get("part") in parts:
            asset["data_base64"] = base64.b64encode(parts[asset["part"]]).decode()
    return document
