"""Which values of a survival column mean an event. Every value must be accounted for, as a miss would censor it."""

import re
from collections.abc import Iterable, Iterator, Sequence

from pipeline_lib.study.errors import suggestion
from pipeline_lib.tables.values import name_key, setting_key

EVENT_WORDS = {"1", "true", "yes", "y", "dead", "deceased", "died", "death", "event"}
CENSORED_WORDS = {"0", "false", "no", "n", "alive", "living", "censored"}
SOUNDS_DEAD = re.compile(r"dead|died|death|deceas|expired")
SOUNDS_ALIVE = re.compile(r"(\d:)?(alive|living|censored)\b")


class EventCoding:
    """`column` holds all values that are not missing, and the lists are the user's, from `section`."""

    def __init__(
        self,
        column: Iterable[str],
        events: Sequence[str] = (),
        censored: Sequence[str] = (),
        *,
        section: str = "cohort",
    ) -> None:
        self.values, self.section = {setting_key(text): text for text in column}, section
        self.listed = {"event_values": events, "censored_values": censored}
        self.events, self.censored = set(map(setting_key, events)), set(map(setting_key, censored))

    def problems(self) -> Iterator[str]:
        for key, names in self.listed.items():
            for name in (name for name in names if setting_key(name) not in self.values):
                yield f'config, {self.section}.{key}: no "event" is "{name}". {suggestion(name, self.values.values())}'
        if self.events & self.censored:
            yield f"config, {self.section}.censored_values: it shares a value with event_values. List each value once."

    def parse(self, text: str) -> int:
        key = setting_key(text)
        if key in self.events or key in self.censored:
            return int(key in self.events)
        word = name_key(text.partition(":")[0])  # cBioPortal writes 1:DECEASED
        if not self.events:
            if word not in EVENT_WORDS | CENSORED_WORDS:
                raise ValueError(
                    f'the event coding "{text}" is unclear. List what means an event in {self.section}.event_values'
                )
            return int(word in EVENT_WORDS)
        only_other = len(self.values.keys() - self.events) == 1 and not SOUNDS_DEAD.search(key)
        if only_other or word in CENSORED_WORDS or SOUNDS_ALIVE.match(key):
            return 0
        raise ValueError(
            f'"{text}" may or may not be an event. List it in {self.section}.event_values or'
            f" {self.section}.censored_values"
        )
