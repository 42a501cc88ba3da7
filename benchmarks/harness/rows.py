"""The rows that cases yield: a figure of Mercer's, perhaps the peer's, and perhaps a target."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """`at_least` and `at_most` bound Mercer's figure, and `ratio_at_least` the peer's divided by it."""

    measure: str
    ours: float
    theirs: float | None = None
    peer: str | None = None
    at_least: float | None = None
    at_most: float | None = None
    ratio_at_least: float | None = None

    @property
    def ratio(self):
        return self.theirs / self.ours if self.theirs is not None and self.ours else None

    @property
    def met(self):
        """Whether the target is met. None if there is no target, or it needs a peer that did not run."""
        verdicts = []
        if self.at_least is not None:
            verdicts.append(self.ours >= self.at_least)
        if self.at_most is not None:
            verdicts.append(self.ours <= self.at_most)
        if self.ratio_at_least is not None and self.theirs is not None:
            verdicts.append(self.theirs >= self.ratio_at_least * self.ours)
        return all(verdicts) if verdicts else None


def check(measure, value, **target):
    """A figure that has no counterpart on the peer's side."""
    return Row(measure, float(value), **target)


def compare(measure, ours, peer=None, **target):
    """The figure that both sides return under the key `measure`."""
    if peer is None:
        return check(measure, ours[measure], **target)
    return Row(measure, float(ours[measure]), float(peer[measure]), peer["name"], **target)


def race(ours, peer, *, speedup=None, most_mb=None):
    """The time and the peak memory of both sides."""
    yield compare("seconds", ours, peer, ratio_at_least=speedup)
    yield compare("peak_mb", ours, peer, at_most=most_mb)
