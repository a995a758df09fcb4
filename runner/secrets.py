"""Keeps tokens and passwords out of everything that the runner writes."""

import mmap
import os
import re
from collections.abc import Iterable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import unquote

from runner.record.values import flattened

Value = TypeVar("Value")

MASK = "***"
# Masking a shorter value wherever it occurs would garble ordinary text.
SHORTEST_MASKED_ANYWHERE = 6
SECRET_NAME = re.compile(
    r"(token|secrets?|passw(or)?ds?|passphrase|credentials?|keys?|authorization)(?![a-z])"
    r"|[^a-z](pass|pwd|pat|auth|cookie)$|(?-i:_TOKENS$)",
    re.IGNORECASE,
)
# An LLM's settings, which are named like secrets and are none.
TOKEN_SETTING = re.compile(
    r"(eos|bos|pad|stop|first|per|max|min|num|new|batched|prompt|input|output|total).token"
    r"|token.(count|limit|ids?)\b|^workload\.metrics\.",
    re.IGNORECASE,
)
URL_LOGIN = re.compile(r"://[^\s/:@]*:([^\s/]+)@|https?://([^\s/:@]+)@")
ASSIGNMENT = re.compile(
    r"""(?<![\w.-])([\w.-]+)(?:=|: ?)["']?(?:Bearer |Basic |Token )?([^\s"'&,;]+)"""
)
WELL_KNOWN = re.compile(r"\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|nvapi-|AKIA)[\w-]{16,}")


def is_secret_name(name: str) -> bool:
    return bool(SECRET_NAME.search(name)) and not TOKEN_SETTING.search(name)


class Secrets:
    """Learns secret values from the environment, the command line and the config."""

    def __init__(
        self, environment: Mapping[str, str], words: Iterable[str], config: Mapping[str, Any]
    ) -> None:
        self._values: set[str] = set()
        self._logins: set[str] = set()
        self._learn_words(list(words))
        for name, value in [*environment.items(), *flattened(config).items()]:
            if isinstance(value, list):
                self._learn_words([str(word) for word in value])
            elif isinstance(value, str):
                self._learn(name, value)
                self._learn_words([value])

    def hide(self, value: Value) -> Value:
        """The same text, or the same nest of lists and dicts, with secrets masked."""
        return cast(Value, self._hide("", value))

    def hide_in_place(self, data: bytes) -> bytes:
        """Keeps every length, for binary formats."""
        for secret in self._as_bytes():
            data = data.replace(secret, b"*" * len(secret))
        return data

    def hide_in_file(self, path: Path) -> None:
        """As `hide_in_place`, for a file of any size."""
        if not path.stat().st_size:
            return
        with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
            for secret in self._as_bytes():
                end = 0
                while (start := data.find(secret, end)) >= 0:
                    end = start + len(secret)
                    data[start:end] = b"*" * len(secret)

    def _as_bytes(self) -> list[bytes]:
        long_enough = {one for one in self._values if len(one) >= SHORTEST_MASKED_ANYWHERE}
        return sorted(map(os.fsencode, long_enough | self._logins), key=len, reverse=True)

    def _hide(self, name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._hide(str(key), one) for key, one in value.items()}
        if isinstance(value, list | tuple):
            flags = [word if _is_flag(word) else "" for word in value]
            return [self._hide(flag, one) for flag, one in zip(["", *flags], value, strict=False)]
        if not isinstance(value, str):
            return value
        if value in self._values and is_secret_name(name):
            return MASK
        for secret in sorted(self._values, key=len, reverse=True):
            if len(secret) >= SHORTEST_MASKED_ANYWHERE:
                value = value.replace(secret, MASK)
            else:
                value = ASSIGNMENT.sub(self._mask_assignment, value)
        return URL_LOGIN.sub(_mask_login, value)

    def _mask_assignment(self, found: re.Match[str]) -> str:
        if found[2] in self._values and is_secret_name(found[1]):
            return found[0].removesuffix(found[2]) + MASK
        return found[0]

    def _learn(self, name: str, value: str) -> None:
        is_setting = value.lower() in ("", "true", "false", "none", "null") or _is_flag(value)
        is_path = os.sep in value and os.path.exists(value)
        if is_secret_name(name) and not is_setting and not is_path:
            self._values.add(value)

    def _learn_words(self, words: list[str]) -> None:
        for word in words:
            name, _, value = word.lstrip("+").partition("=")
            if re.fullmatch(r"[\w.-]+", name):  # the whole value, and each that a sweep makes of it
                for part in {value, *value.split(",")}:
                    self._learn(name, part.strip("'\""))
            for found in URL_LOGIN.finditer(word):
                password = found[1] or found[2]
                self._values |= {password, unquote(password)}
                self._logins.add(found[0])
            for found in ASSIGNMENT.finditer(word):
                self._learn(found[1], found[2])
                self._learn_words([found[2]] if "=" in found[2][:200] else [])
            self._values.update(WELL_KNOWN.findall(word))
        parts = [part for word in words for part in word.split()]
        for flag, value in [*pairwise(words), *pairwise(parts)]:
            if _is_flag(flag):
                self._learn(flag, value.strip("'\""))


def _is_flag(word: object) -> bool:
    return isinstance(word, str) and bool(re.fullmatch(r"--[\w.-]+", word))


def _mask_login(found: re.Match[str]) -> str:
    return found[0].removesuffix(f"{found[1] or found[2]}@") + f"{MASK}@"
