"""Infer the role and content of a file, directory or array from its name."""

import re

_ROLE_PATTERNS = {
    "train": r"train(ing)?|tra|trn",
    "test": r"test(ing)?|tes|tst|t10k",
    "validation": r"val|valid|validate|validation|dev",
}
_IMAGE_PATTERN = (
    r"x|images?|imgs?|data|features?|feats?|fea|inputs?|pixels?|vecs|digits|samples?|set"
)
_LABEL_PATTERN = r"y|labels?|labs?|lbls?|targets?|gnd|classes"
_ANY_ROLE_PATTERN = "|".join(_ROLE_PATTERNS.values())
_CONTENT_PATTERN = f"{_IMAGE_PATTERN}|{_LABEL_PATTERN}"
_COMPOUND_PATTERN = re.compile(
    f"(?P<before>{_CONTENT_PATTERN})?(?P<role>{_ANY_ROLE_PATTERN})(?P<after>{_CONTENT_PATTERN})?"
)


def _tokenise_name(name: str) -> list[str]:
    """Split `name` into lower-case tokens: "Xtrain", "trainX" and "x_train" give x and train."""
    tokens: list[str] = []
    for token in re.findall(r"t10k|[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()):
        compound = _COMPOUND_PATTERN.fullmatch(token)
        tokens += filter(None, compound.group("before", "role", "after")) if compound else [token]
    return tokens


def _has_token(name: str, pattern: str) -> bool:
    """Return whether any token of `name` matches `pattern`."""
    return any(re.fullmatch(pattern, token) for token in _tokenise_name(name))


def infer_role(path: str) -> str | None:
    """Return "train", "validation" or "test" from the last segment of `path` that names one."""
    for segment in reversed(path.split("/")):
        if re.search(r"\.t(\.gz)?$", segment):  # libsvm's suffix for a test file
            return "test"
        roles = [role for role, pattern in _ROLE_PATTERNS.items() if _has_token(segment, pattern)]
        if len(roles) == 1:
            return roles[0]
    return None


def is_role_name(name: str) -> bool:
    """Return whether `name` is only a role: "test" or "Test images", but not "test tube"."""
    return infer_role(name) is not None and not extract_dataset_stem(name)


def is_label_name(name: str) -> bool:
    """Return whether `name` has a token that denotes labels, such as "y" or "target"."""
    return _has_token(name, _LABEL_PATTERN)


def is_image_name(name: str) -> bool:
    """Return whether `name` has a token that denotes images, and none that denotes labels."""
    return _has_token(name, _IMAGE_PATTERN) and not is_label_name(name)


def extract_dataset_stem(name: str) -> str:
    """Return `name` without role, content type and suffix. A dataset's files share this stem."""
    stem = re.sub(r"(\.(csv|tsv|txt|data?|npy|t|gz|idx\d-ubyte))+$", "", name, flags=re.IGNORECASE)
    # Sizes differ within a pair, as in mnist_train_100.csv and mnist_test_10.csv.
    stem = re.sub(
        f"({_ANY_ROLE_PATTERN})[_-]?[0-9]+",
        r"\1",
        stem.replace("t10k", "test"),
        flags=re.IGNORECASE,
    )
    stem_tokens = [
        token
        for token in _tokenise_name(stem)
        if not re.fullmatch(f"{_ANY_ROLE_PATTERN}|{_CONTENT_PATTERN}|idx|ubyte", token)
    ]
    return "".join(stem_tokens + re.findall(r"(?<!idx)\d+", stem))
