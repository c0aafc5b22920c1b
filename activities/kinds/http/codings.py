"""Undoes a body's Content-Encoding. httpx's own decoders put no bound on what a small body grows into."""

import gzip
import io
import sys
import zlib
from collections.abc import Callable

import brotli  # type: ignore[import-untyped]

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MAX_CODINGS = 4
# The other registered codings. Any further word, such as a stray "UTF-8", is ignored, as browsers do.
_UNSUPPORTED = ("aes128gcm", "compress", "dcb", "dcz", "exi", "pack200-gzip", "x-compress")


def decompressed(data: bytes, header: str, limit: int) -> bytes:
    """Decompress a body, or only a start of it that is longer than `limit`. Raises ValueError."""
    words = [word.strip() for word in header.lower().split(",")]
    codings = [word for word in words if word in _DECODERS or word in _UNSUPPORTED]
    if len(codings) > _MAX_CODINGS or not _DECODERS.keys() >= set(codings):
        raise ValueError(f"the Content-Encoding {header!r:.80}, which is not supported")
    for coding in reversed(codings):
        try:
            data = _DECODERS[coding](data, limit + 1)
        except (EOFError, OSError, zlib.error, brotli.error, zstd.ZstdError) as error:
            raise ValueError(f"broken {coding}: {error}") from None
        if len(data) > limit:
            break
    return data


def _gzip(data: bytes, most: int) -> bytes:
    return _start(gzip.GzipFile(fileobj=io.BytesIO(data)), most)


def _zstd(data: bytes, most: int) -> bytes:
    return _start(zstd.ZstdFile(io.BytesIO(data)), most)


def _start(file: io.BufferedIOBase, most: int) -> bytes:
    """Read the start of a stream in blocks, since one read would set aside all of `most`."""
    data = bytearray()
    with file:
        while len(data) < most and (block := file.read(2**16)):
            data += block
    return bytes(data)


def _deflate(data: bytes, most: int) -> bytes:
    """Decompress a `deflate` body. It should have zlib's header. Some servers send gzip's, or none."""
    has_header = data[0] & 0x0F == zlib.DEFLATED or data.startswith(b"\x1f\x8b")
    decoder = zlib.decompressobj(zlib.MAX_WBITS | 32 if has_header else -zlib.MAX_WBITS)
    return _whole(decoder.decompress(data, most), decoder.eof, most)


def _brotli(data: bytes, most: int) -> bytes:
    decoder = brotli.Decompressor()
    return _whole(decoder.process(data, output_buffer_limit=most), decoder.is_finished(), most)


def _whole(data: bytes, is_finished: bool, most: int) -> bytes:
    if not is_finished and len(data) < most:
        raise EOFError("it ends early")
    return data


_DECODERS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _deflate,
    "br": _brotli,
    "zstd": _zstd,
}
