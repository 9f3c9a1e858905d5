"""Parse JSON a few megabytes at a time, so that a file of millions of cells is made small while it is read."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TextIO

WINDOW = 2**22
SPACE = re.compile(r"\s*")


def unchanged(value: Any) -> Any:
    return value


class LargeJson:
    """`on_object` may replace every object, and `on_item` each item of a list that is larger than the window.

    Python's own parser does the work. Unlike the streaming ones, it reads the bare NaN that QuPath wrote.
    """

    def __init__(
        self, file: TextIO, on_object: Callable[[Any], Any] = unchanged, on_item: Callable[[Any], Any] = unchanged
    ) -> None:
        self.file, self.on_object, self.on_item = file, on_object, on_item
        self.decode = json.JSONDecoder(object_hook=None if on_object is unchanged else on_object).raw_decode
        self.text, self.place, self.ended = "", 0, False

    def read(self) -> Any:
        document = self._value()
        if self._peek():
            raise ValueError("there is more text after its end")
        return document

    def _peek(self) -> str:
        """The next character that is no space. A window's worth of text is then at hand."""
        while True:
            self.place = SPACE.match(self.text, self.place).end()  # type: ignore[union-attr]
            if self.ended or len(self.text) - self.place >= WINDOW:
                return self.text[self.place : self.place + 1]
            more = self.file.read(WINDOW)
            self.text, self.place, self.ended = self.text[self.place :] + more, 0, not more

    def _value(self) -> Any:
        first = self._peek()
        try:
            value, self.place = self.decode(self.text, self.place)
        except json.JSONDecodeError as error:
            if self.ended or first not in "[{":
                raise ValueError(f"it is not valid JSON ({error.msg})") from None
            if first == "[":
                return [self.on_item(self._value()) for _ in self._members("]")]
            return self.on_object({self._key(): self._value() for _ in self._members("}")})
        return value

    def _key(self) -> Any:
        key = self._value()
        self._skip(":")
        return key

    def _members(self, closing: str) -> Iterator[None]:
        """Pauses before each member."""
        self.place += 1
        while self._peek() != closing:
            yield
            if self._peek() != closing:
                self._skip(",")
        self.place += 1

    def _skip(self, expected: str) -> None:
        if self._peek() != expected:
            raise ValueError(f"it is not valid JSON (a '{expected}' is missing)")
        self.place += 1
