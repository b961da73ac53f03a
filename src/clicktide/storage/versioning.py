"""What every stored format has: a name, a version, and migrations from its earlier versions.

Each field of a stored struct states its key with `field(name=...)`, so attributes can be renamed freely. Readers
ignore unknown keys, so an optional key can be added without a new version. Raise the version, and add a migration, when
an older reader would misread the file.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from clicktide.core.errors import CorruptFileError, FormatVersionError

type Document = dict[str, Any]
type Migration = Callable[[Document], Document]


@dataclass(frozen=True)
class VersionedFormat:
    """The base of the binary and the JSON formats.

    Attributes:
        name: The format's name in headers and messages.
        version: The version that this release writes.
        migrations: For each earlier version, a function that converts its decoded document to the next version.

    >>> example = VersionedFormat("example", 2, {1: lambda document: {"size": document["length"]}})
    >>> example.migrate({"length": 3}, 1, "example.json")
    {'size': 3}
    """

    name: str
    version: int
    migrations: Mapping[int, Migration] = field(default_factory=dict)

    def require_readable(self, stored_version: int, uri: str) -> None:
        """Raise `FormatVersionError`, naming `uri`, unless this release can read `stored_version`."""
        if stored_version != self.version and stored_version not in self.migrations:
            raise FormatVersionError(
                f"{uri} has {self.name} format {stored_version}, and this release reads up to format {self.version}. "
                "Upgrade clicktide."
            )

    def migrate(self, document: Document, stored_version: int, uri: str) -> Document:
        """Return `document`, which has `stored_version`, in the current version.

        Raises:
            CorruptFileError: The document, read from `uri`, does not have the structure of its version.
        """
        try:
            for version in range(stored_version, self.version):
                document = self.migrations[version](document)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise CorruptFileError(f"{uri} is not in {self.name} format {stored_version}: {error!r}.") from None
        return document
