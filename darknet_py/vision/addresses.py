"""What a web address holds: an image, or else a video or a stream."""

import string
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from .. import limits
from ..errors import LOGIN, DarknetError, Problem, without_credentials
from .headers import IMAGE_SUFFIXES, Encoded

TIMEOUT_SECONDS = 10


class WebImage(NamedTuple):
    address: str

    def __repr__(self) -> str:
        return without_credentials(self.address)

    def download(self) -> Encoded:
        with _response(self.address) as response:
            contents = response.read(limits.DOWNLOADED_IMAGE_BYTES + 1)
        if len(contents) > limits.DOWNLOADED_IMAGE_BYTES:
            message = f"it is over the limit of {limits.DOWNLOADED_IMAGE_BYTES:,} bytes"
            raise DarknetError(Problem(str(self), None, message))
        return Encoded(contents, str(self))


def is_web_image(address: str) -> bool:
    """By what the server says. If that tells nothing, the address's suffix decides."""
    if not address.lower().startswith(("http://", "https://")):
        return False
    try:
        with _response(address) as response:
            kind = response.headers.get_content_maintype()
    except DarknetError:
        kind = ""
    if kind in ("image", "video", "multipart"):
        return kind == "image"
    return PurePosixPath(address.partition("?")[0]).suffix.lower() in IMAGE_SUFFIXES


@contextmanager
def _response(address: str) -> Iterator[Any]:
    """A login goes only to its own host, and only if that asks for it."""
    from http.client import HTTPException  # these take long to import
    from urllib import request

    bare, logins = LOGIN.sub("", address), request.HTTPPasswordMgrWithDefaultRealm()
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
