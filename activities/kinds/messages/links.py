"""Puts data into the address of a link that an author has written."""

import re
from collections.abc import Callable, Iterator
from urllib.parse import quote

from catchflow.language.values.markup import HOLE

_ORDINARY_LINK = re.compile(r"https?://|mailto:|tel:|cid:", re.IGNORECASE)


def filled_link(skeleton: str, data: Iterator[str], escape: Callable[[str], str]) -> tuple[str, bool]:
    """The address, and whether it is safe. Data at its start is a URL, and any other is percent-encoded.

    It is not safe if data has made it anything but a link to a page, a mailbox or a phone. Data is passed through
    `escape`, since the author's words are in the markup's own spelling already.
    """
    first, *rest = skeleton.split(HOLE)
    parts, is_datas = [first], bool(rest) and not first.strip()
    for number, words in enumerate(rest):
        is_start = is_datas and number == 0
        value = quote(next(data).strip(), ":/?#[]@!$&()+,;=%") if is_start else quote(next(data), "@")
        parts += [escape(value), words]
    address = "".join(parts)
    return address, not is_datas or bool(_ORDINARY_LINK.match(address.strip()))
