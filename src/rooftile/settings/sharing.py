"""Which source files may be copied into the tables, the report and the archive."""

from pathlib import Path

from rooftile.settings.config import Settings, family_folders, project_root

# The files under kernels/ that come with rooftile. Any other file there is a user's.
SHIPPED = "config/shipped_kernels.txt"


class Sharing:
    """A user's own kernels stay private, unless `share_sources` is set."""

    def __init__(self, settings: Settings) -> None:
        root = project_root().resolve()
        names = (root / SHIPPED).read_text(encoding="utf-8").splitlines()
        self._shipped = {root / name for name in names}
        self._homes = [
            root / "kernels",
            settings.root.resolve() / "kernels",
            *family_folders(settings.kernel_paths).values(),
        ]
        self._shares_all = settings.share_sources

    def allows(self, path: Path) -> bool:
        if self._shares_all or path.resolve() in self._shipped:
            return True
        # A link is private if it lies among the kernels, or leads there.
        places = (path.parent.resolve() / path.name, path.resolve())
        return not any(place.is_relative_to(home) for place in places for home in self._homes)
