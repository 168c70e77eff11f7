"""Request bodies with `Content-Encoding: gzip`, which TensorFlow Serving takes too."""

import zlib
from collections.abc import AsyncIterator

from fullpass.serving.protocol import RequestError

_GZIP = 16 + zlib.MAX_WBITS
_PIECE_BYTES = 2**16


async def unpacked(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """In small pieces, so that a body can be refused for its size before it takes that much memory."""
    stream, cure = zlib.decompressobj(_GZIP), "Send one whole gzip stream, or leave out Content-Encoding"
    try:
        async for chunk in chunks:
            while piece := stream.decompress(chunk, _PIECE_BYTES):
                yield piece
                chunk = stream.unconsumed_tail
            if stream.unused_data:
                break
    except zlib.error:
        raise RequestError(f"the request is not valid gzip. {cure}.") from None
    if stream.unused_data or not stream.eof:
        raise RequestError(f"the request does not end where its gzip stream does. {cure}.")
