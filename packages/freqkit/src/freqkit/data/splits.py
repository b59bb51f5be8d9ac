"""Recognising and choosing the splits of a data set."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum

from freqkit.data.options import Request
from freqkit.errors import UserError


class Role(Enum):
    """The purpose of a split. The value is its canonical name."""

    TRAIN = "train"
    VALIDATION = "val"
    TEST = "test"
    UNLABELED = "unlabeled"

    @property
    def is_held_out(self) -> bool:
        return self in (Role.VALIDATION, Role.TEST)


_ROLE_PATTERNS = {
    Role.TRAIN: "train(ing|val)?",
    Role.VALIDATION: "val(id(ation|ate)?)?|dev(el)?|eval(uation)?",
    Role.TEST: "test(ing)?|h[eo]ldout",
    Role.UNLABELED: "unlabell?ed",
}
_GENERIC_WORDS = r"(data|sub)?sets?|data|splits?|images?|imgs?|pictures?|pics|photos|samples|files|dir|folder|\d+"
_GENERIC_WORD_PATTERN = re.compile(_GENERIC_WORDS, re.IGNORECASE)
_ROLE_WORDS = {role: re.compile(f"({word})({_GENERIC_WORDS})?", re.IGNORECASE) for role, word in _ROLE_PATTERNS.items()}
_WORD_BOUNDARY = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)")
_HOLD_OUT = re.compile(r"h[eo]ld[-_ ]?out", re.IGNORECASE)
_STANDARD_NAME = re.compile(r"(train(ing)?|val(id(ation)?)?|test(ing)?|unlabell?ed)(\d{4})?", re.IGNORECASE)


@dataclass(frozen=True)
class SplitName:
    """A parsed name that contains a split keyword. `qualifier` is the remainder: `cats` in `cats_train_images`."""

    role: Role
    qualifier: str


def parse_split_name(name: str) -> SplitName | None:
    """Return the role and qualifier of `name`, or None if it names no split or, as `train_test_split`, several."""
    words = [word for word in _WORD_BOUNDARY.split(_HOLD_OUT.sub("holdout", name)) if word]
    roles = {word: role for word in words for role, pattern in _ROLE_WORDS.items() if pattern.fullmatch(word)}
    if not roles or {Role.TRAIN, Role.TEST} <= set(roles.values()):
        return None
    role = Role.TRAIN if Role.TRAIN in roles.values() else next(iter(roles.values()))
    return SplitName(
        role, "_".join(word for word in words if word not in roles and not _GENERIC_WORD_PATTERN.fullmatch(word))
    )


def get_role(name: str | None) -> Role | None:
    """Return the role of `name` if it is only a split's name (`Training Set`, but not `train_station`)."""
    parsed = parse_split_name(name or "")
    return parsed.role if parsed and not parsed.qualifier else None


def get_declared_role(split: str) -> Role | None:
    """Return the role of a name that is known to be a split's, such as `validation_hard` or `testmini`."""
    parsed = parse_split_name(split)
    return parsed.role if parsed else next((role for role in Role if split.lower().startswith(role.value)), None)


def find_split_word(path: str) -> str | None:
    """Return the last split that a path such as data/train-00000-of-00002.parquet or bedroom_val_lmdb mentions."""
    words = reversed(re.split(r"[-_./ ]", _HOLD_OUT.sub("holdout", path)))
    return next((word for word in words if get_role(word)), None)


def select_preferred(names: Collection[str]) -> list[str]:
    """Of split names with one role, return the standard one with the latest year, or all if none is standard."""
    standard_names = [name for name in names if _STANDARD_NAME.fullmatch(name)]
    return [max(standard_names)] if standard_names else sorted(names)


def choose_split(splits: Collection[str], request: Request) -> str | None:
    """Return `request.split`, or else the training or the held-out split; None if the source has no splits."""
    if request.split in splits:
        return request.split
    if request.split is not None:
        roles = [get_role(request.split)] if request.split.isalpha() else []  # val also selects validation
    elif len(splits) <= 1:
        return next(iter(splits), None)
    elif request.held_out:
        roles = [Role.VALIDATION, Role.TEST, Role.TRAIN]
    elif "unlabeled" in splits and request.label is None and request.label_column is None:
        return "unlabeled"  # STL-10 has 100,000 images in this split, and 5,000 in train.
    else:
        roles = [Role.TRAIN]
    for role in filter(None, roles):
        if matches := [split for split in splits if get_declared_role(split) is role]:
            return select_preferred(matches)[-1]
    available = ", ".join(sorted(splits)) or "no splits"
    if request.split is not None:
        raise UserError(f"no split {request.split!r}; the source has {available}")
    raise UserError(f"set {request.split_flag} to one of the source's splits: {available}")
