"""How a stored file names a model that it needs."""

from dataclasses import dataclass

PRETRAINED = "//pretrained/"
SIG = "//sig/"


@dataclass(frozen=True)
class Link:
    reference: str
    revision: str | None = None  # the commit, for a model on the hub
    digest: str | None = None  # of its weights
    license: str | None = None
    copy: str | None = None  # a folder that stands in for it, relative to the stored file

    def same_as(self, other: "Link") -> bool:
        if self.digest and other.digest:
            return self.digest == other.digest
        return (self.reference, self.revision) == (other.reference, other.revision)
