"""Logical formulas over concepts: written, parsed and evaluated, and never run as code."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline_lib.study.errors import StudyError

KEYWORDS = ("AND", "OR", "NOT", "MAJORITY")
SYMBOLS = {"&": "AND", "∧": "AND", "|": "OR", "∨": "OR", "!": "NOT", "~": "NOT", "¬": "NOT"}
TOKEN = re.compile(r'"(?:[^"]|"")*"|[(),&∧|∨!~¬]|[^\s(),"&∧|∨!~¬]+|"')
LONGEST, DEEPEST = 2000, 30


@dataclass(frozen=True)
class Formula:
    operator: str
    """One of KEYWORDS, or empty for a concept."""
    operands: tuple["Formula", ...] = ()
    name: str = ""
    above: float = 0
    """The share of the patches that the concept must exceed. It is only written, and `truth` is told the outcome."""

    def __and__(self, other: "Formula") -> "Formula":
        return Formula("AND", (*self._members("AND"), *other._members("AND")))

    def __or__(self, other: "Formula") -> "Formula":
        return Formula("OR", (*self._members("OR"), *other._members("OR")))

    def __invert__(self) -> "Formula":
        return Formula("NOT", (self,))

    def _members(self, operator: str) -> tuple["Formula", ...]:
        return self.operands if self.operator == operator else (self,)

    def __str__(self) -> str:
        if not self.operator:
            words = TOKEN.findall(self.name)
            plain = " ".join(words) == self.name and all(_is_word(word) for word in words)
            name = self.name if plain else '"{}"'.format(self.name.replace('"', '""'))
            return f"{name} > {self.above:.0%}" if self.above else name
        if self.operator == "MAJORITY":
            return f"MAJORITY({', '.join(map(str, self.operands))})"
        parts = [f"({part})" if part.operator in ("AND", "OR") else str(part) for part in self.operands]
        return f"NOT {parts[0]}" if self.operator == "NOT" else f" {self.operator} ".join(parts)

    def in_words(self) -> str:
        """As in "the model calls a slide positive when ..."."""
        if not self.operator:
            return f"{self.name} is above {self.above:.0%} of the tissue" if self.above else f"{self.name} is present"
        if self.operator == "NOT" and not self.operands[0].operator:
            (term,) = self.operands
            return f"{term.name} is at most {term.above:.0%} of the tissue" if term.above else f"{term.name} is absent"
        parts = [
            f"({part.in_words()})" if part.operator in ("AND", "OR") else part.in_words() for part in self.operands
        ]
        if self.operator == "MAJORITY":
            return f"most of these hold: {', '.join(parts)}"
        return f"it is not so that {parts[0]}" if self.operator == "NOT" else f" {self.operator.lower()} ".join(parts)

    def truth(self, present: Mapping[str, np.ndarray]) -> np.ndarray:
        if not self.operator:
            return present[self.name]
        count, total = (np.sum([operand.truth(present) for operand in self.operands], axis=0), len(self.operands))
        return {"AND": count == total, "OR": count > 0, "NOT": count == 0, "MAJORITY": 2 * count > total}[self.operator]

    @property
    def atoms(self) -> list[str]:
        return [name for operand in self.operands for name in operand.atoms] if self.operator else [self.name]

    @property
    def negations(self) -> int:
        return (self.operator == "NOT") + sum(operand.negations for operand in self.operands)

    @property
    def negated_atoms(self) -> list[str]:
        return self.atoms if self.operator == "NOT" else [name for part in self.operands for name in part.negated_atoms]

    def with_thresholds(self, thresholds: Mapping[str, float]) -> "Formula":
        operands = tuple(part.with_thresholds(thresholds) for part in self.operands)
        return Formula(self.operator, operands, self.name, thresholds.get(self.name, 0))

    def respelled(self, names: Mapping[str, str]) -> "Formula":
        return Formula(self.operator, tuple(part.respelled(names) for part in self.operands), names.get(self.name, ""))


def atom(name: str) -> Formula:
    return Formula("", name=name)


def majority(*operands: Formula) -> Formula:
    return Formula("MAJORITY", operands)


def _is_word(token: str) -> bool:
    return token.upper() not in KEYWORDS and token not in SYMBOLS and token[0] not in '(),"'


def parse_formula(text: str) -> Formula:
    """NOT binds tightest, then AND, then OR. A name that holds a keyword or a bracket goes in double quotes."""
    try:
        if len(text) > LONGEST:
            raise ValueError(f"it is over {LONGEST} characters long")
        parser = _Parser(TOKEN.findall(text))
        formula = parser.either(0)
        if parser.tokens:
            raise ValueError(f'"{parser.tokens[-1]}" is out of place')
    except ValueError as error:
        raise StudyError(
            f'The rule "{text[:80]}" cannot be read: {error}. Write it like: a AND NOT (b OR c).'
        ) from None
    return formula


class _Parser:
    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens = list(reversed(tokens))

    def take(self, wanted: str) -> bool:
        found = bool(self.tokens) and SYMBOLS.get(self.tokens[-1], self.tokens[-1].upper()) == wanted
        if found:
            self.tokens.pop()
        return found

    def expect(self, wanted: str) -> None:
        if not self.take(wanted):
            raise ValueError(f'"{wanted}" is missing')

    def either(self, depth: int) -> Formula:
        formula = self.both(depth)
        while self.take("OR"):
            formula |= self.both(depth)
        return formula

    def both(self, depth: int) -> Formula:
        formula = self.single(depth)
        while self.take("AND"):
            formula &= self.single(depth)
        return formula

    def single(self, depth: int) -> Formula:
        if depth > DEEPEST:
            raise ValueError(f"it is nested more than {DEEPEST} deep")
        if self.take("NOT"):
            return ~self.single(depth + 1)
        if self.take("MAJORITY"):
            self.expect("(")
            operands = [self.either(depth + 1)]
            while self.take(","):
                operands.append(self.either(depth + 1))
            self.expect(")")
            return majority(*operands)
        if self.take("("):
            formula = self.either(depth + 1)
            self.expect(")")
            return formula
        if self.tokens and len(self.tokens[-1]) > 2 and self.tokens[-1].startswith('"'):
            return atom(self.tokens.pop()[1:-1].replace('""', '"'))
        words = []
        while self.tokens and _is_word(self.tokens[-1]):
            words.append(self.tokens.pop())
        if not words:
            raise ValueError("a concept is missing")
        return atom(" ".join(words))
