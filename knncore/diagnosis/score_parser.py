"""Parse a typed score, such as 312, 96.88% or 283 of 5000, into possible error counts."""

import math
import re
from dataclasses import dataclass

_NUMBER = r"\d{1,3}(?:,\d{3})+(?![\d.%])|\d{0,9}[.,]\d{1,20}|\d{1,9}"
_SCORE = re.compile(
    rf"(?P<before>[^\d\[(]*?)(?P<value>{_NUMBER})\s*(?P<percent>%|percent)?(?P<between>[^\d/]*?)"
    r"(?:(?:/|\bof|\bin|\bfrom)\s*(?P<total>\d{1,3}(?:[,. ]\d{3})+|\d{1,9}))?(?P<after>[^\d]*)",
    re.IGNORECASE,
)
_ERROR_KEYWORDS = re.compile(r"err|mistake|wrong|miss|incorrect", re.IGNORECASE)
_ACCURACY_KEYWORDS = re.compile(r"acc|right|\bcorrect|score", re.IGNORECASE)


@dataclass(frozen=True)
class ScoreInterpretation:
    """One possible meaning of a reported score."""

    description: str
    errors: range
    """The error counts that are consistent with this interpretation."""


@dataclass(frozen=True)
class ReportedScore:
    """A score as the user typed it, with the sample count `total` if the text gives one."""

    value: str
    is_percent: bool
    total: int | None
    quantities: tuple[str, ...]
    """What `value` may measure: "errors", "correct answers", or both if the text does not say."""

    @classmethod
    def parse(cls, text: str) -> ReportedScore | None:
        """Parse `text` as a single score. Return None if it is not one."""
        match = _SCORE.fullmatch(text.strip()) if len(text) < 200 else None
        if not match:
            return None
        surrounding_text = " ".join(match.group("before", "between", "after"))
        keyword_matches = {
            "errors": _ERROR_KEYWORDS.search(surrounding_text),
            "correct answers": _ACCURACY_KEYWORDS.search(surrounding_text),
        }
        quantities = tuple(
            quantity for quantity, keyword_match in keyword_matches.items() if keyword_match
        ) or tuple(keyword_matches)
        total = int(re.sub(r"\D", "", match["total"])) if match["total"] else None
        return cls(match["value"], bool(match["percent"]), total, quantities)

    def list_interpretations(self, total: int) -> list[ScoreInterpretation]:
        """List the score's meanings for `total` samples, preferring accuracies of at least 50%."""
        interpretations = [
            interpretation
            for quantity in self.quantities
            for interpretation in self._interpret_as(quantity, total)
            if interpretation.errors
        ]
        plausible = [
            interpretation
            for interpretation in interpretations
            if interpretation.errors.start <= total / 2
        ]
        return plausible or interpretations

    def _interpret_as(self, quantity: str, total: int) -> list[ScoreInterpretation]:
        """List the meanings of `value` as a count or a rate of `quantity` in `total` samples."""

        def create_interpretation(description: str, low: int, high: int) -> ScoreInterpretation:
            low, high = (low, high) if quantity == "errors" else (total - high, total - low)
            return ScoreInterpretation(description, range(max(low, 0), min(high, total) + 1))

        integer_digits, _, decimals = self.value.replace(",", ".").partition(".")
        interpretations = []
        is_grouped = re.fullmatch(r"[1-9]\d{0,2}([.,]\d{3})+", self.value)
        if not self.is_percent and (is_grouped or not decimals.strip("0")):
            count = int(re.sub(r"\D", "", self.value) if is_grouped else integer_digits or 0)
            interpretations.append(
                create_interpretation(f"{count:,} {quantity} of {total:,}", count, count)
            )
        if "." in decimals or (interpretations and self.total):
            return interpretations
        value, step = float(f"{integer_digits or 0}.{decimals}"), max(10.0 ** -len(decimals), 1e-7)
        if not (decimals or self.is_percent or quantity == "correct answers"):
            return (
                interpretations  # a bare 97 may be an accuracy, but a bare 3 is not an error rate
            )
        is_fraction = value <= 1 and not self.is_percent and bool(decimals)
        for unit in (1, 0.01) if is_fraction else (0.01,):
            # The value may have been rounded or truncated to its last digit.
            low = math.ceil((value - step / 2) * unit * total - 1e-6)
            high = math.ceil((value + step) * unit * total - 1e-6) - 1
            if (
                math.isclose(exact_count := value * unit * total, round(exact_count))
                and step * unit * total <= 1.001
            ):
                low = high = round(exact_count)
            rate_name = "an error rate" if quantity == "errors" else "an accuracy"
            interpretations.append(
                create_interpretation(
                    f"{rate_name} of {100 * value * unit:g}% on {total:,} images", low, high
                )
            )
        return interpretations
