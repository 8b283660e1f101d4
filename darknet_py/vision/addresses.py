"""What a web address holds: an image, or else a video or a stream."""

import string
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any, Literal, NamedTuple

from .. import limits
from ..errors import LOGIN, DarknetError, Problem, without_credentials
from .headers import IMAGE_SUFFIXES, Encoded
from .video import VIDEO_SUFFIXES

TIMEOUT_SECONDS = 10
ENDLESS = 2**31 - 1  # the length that some cameras give a stream


class WebImage(NamedTuple):
    """An image's address, which is printed without its credentials."""

    address: str

    def __repr__(self) -> str:
        return without_credentials(self.address)

    def download(self) -> Encoded:
        """One that is over the limit is refused."""
        with _response(self.address) as response:
            contents = response.read(limits.DOWNLOADED_IMAGE_BYTES + 1)
        if len(contents) > limits.DOWNLOADED_IMAGE_BYTES:
            message = f"it is over the limit of {limits.DOWNLOADED_IMAGE_BYTES:,} bytes"
            raise DarknetError.at(str(self), message)
        return Encoded(contents, str(self))


def kind_of(address: str) -> Literal["image", "recording", "unknown"]:
    """By what the server says. If that tells nothing, the address's suffix decides."""
    if not address.lower().startswith(("http://", "https://")):
        return "unknown"
    try:
        with _response(address) as response:
            kind = response.headers.get_content_maintype()
            length = response.length or 0
    except DarknetError:
        kind, length = "", 0
    suffix = PurePosixPath(address.partition("?")[0]).suffix.lower()
    if kind == "image" or (kind not in ("video", "multipart") and suffix in IMAGE_SUFFIXES):
        return "image"
    has_an_end = 0 < length < ENDLESS and suffix not in (".m3u8", ".mpd")  # those list a stream
    return (
        "recording" if has_an_end and (kind == "video" or suffix in VIDEO_SUFFIXES) else "unknown"
    )


@contextmanager
def _response(address: str) -> Iterator[Any]:
    """A login goes only to its own host, and only if that asks for it."""
    from http.client import HTTPException  # these take long to import
    from urllib import request
    from urllib.parse import quote, unquote, urlsplit

    bare = LOGIN.sub("", address)
    logins = request.HTTPPasswordMgrWithDefaultRealm()
    opener = request.build_opener(
        request.HTTPDigestAuthHandler(logins), request.HTTPBasicAuthHandler(logins)
    )
    opener.addheaders = [("User-Agent", "darknet-py")]
    try:
        if login := LOGIN.search(address):
            user, _, password = login[0].removesuffix("@").partition(":")
            logins.add_password(None, urlsplit(bare).netloc, unquote(user), unquote(password))
        with opener.open(quote(bare, string.punctuation), timeout=TIMEOUT_SECONDS) as response:
            yield response
    except (OSError, ValueError, HTTPException) as error:
        reason = without_credentials(str(getattr(error, "reason", error)))
        problem = Problem(without_credentials(address), None, f"cannot fetch it: {reason}")
        raise DarknetError(problem) from None
