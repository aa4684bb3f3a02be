"""One archive for deposit. Equal inputs give equal bytes, with no trace of who made it or where."""

import gzip
import hashlib
import io
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rooftile.errors import RooftileError
from rooftile.files import write_whole
from rooftile.runs import store
from rooftile.settings.config import PACKAGE, Settings, project_families, project_root
from rooftile.settings.sharing import Sharing

_PARTS = (
    "CHANGELOG.md",
    "CITATION.cff",
    "LICENSE",
    "README.md",
    "Makefile",
    "Snakefile",
    "pyproject.toml",
    "environment.yml",
    "requirements.lock",
    "requirements.txt",
    ".clang-format",
    ".gitignore",
    ".ci",
    "analysis",
    "config",
    "docs",
    "examples",
    "kernels",
    "profiles",
    "recorded",
    "scripts",
    "src",
    "tests",
    "vendor",
    "workflow",
)
_TOP = "rooftile"
# Zip files, and so wheels built from the archive, hold no date before 1980.
_TIME = 946684800


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name.endswith("~") or name == "__pycache__"


def _files_under(top: Path) -> Iterator[Path]:
    for path in (top, *top.rglob("*")):
        names = path.relative_to(top).parts
        if path.is_file() and not any(_is_litter(name) for name in names):
            yield path


def _candidates(settings: Settings) -> dict[str, Path]:
    """By name in the archive. Found without git, so that an unpacked archive can make another."""
    root = settings.root.resolve()
    found = {}
    for part in _PARTS:
        for path in _files_under(root / part):
            found[path.relative_to(root).as_posix()] = path
    for name, folder in project_families(settings).items():
        # A family from outside the checkout goes where the unpacked workflow will find it.
        home = folder.relative_to(root) if folder.is_relative_to(root) else Path("kernels", name)
        for path in _files_under(folder):
            found[(home / path.relative_to(folder)).as_posix()] = path
    return {name: path for name, path in sorted(found.items()) if not _is_site_file(path, settings)}


def _is_site_file(path: Path, settings: Settings) -> bool:
    """It has a site's accounts and partitions."""
    if path.name == "cluster.example.yaml":
        return False
    return path.match("config/cluster*.yaml") or path == settings.cluster.resolve()


def sources(settings: Settings) -> dict[str, Path]:
    sharing = Sharing(settings)
    return {name: path for name, path in _candidates(settings).items() if sharing.allows(path)}


def withheld(settings: Settings) -> list[str]:
    """The user's files that `share_sources` would add."""
    return sorted(_candidates(settings).keys() - sources(settings).keys())


def write_archive(
    destination: Path, documents: Sequence[Path], fresh: Sequence[store.Run], settings: Settings
) -> None:
    """`fresh` are the runs that the documents show beside the recording."""
    if settings.root.is_relative_to(PACKAGE):
        raise RooftileError(
            "the archive holds the sources, so make it in a clone or in a project of your own"
        )
    files = sources(settings)
    for path in documents:
        name = f"notebooks/{path.name}" if path.suffix == ".ipynb" else path.name
        files[name] = path
    for run in fresh:
        for name in (store.INDEX, *run.info["files"]):
            files[(run.folder / name).as_posix()] = run.folder / name
    contents = {name: path.read_bytes() for name, path in sorted(files.items())}
    _refuse_local_paths(contents, settings)
    contents["SHA256SUMS"] = _checksums(contents)
    write_whole(destination, gzip.compress(_tar(contents), mtime=0))


def _checksums(contents: Mapping[str, bytes]) -> bytes:
    """In the format that `sha256sum --check` reads."""
    lines = [f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in contents.items()]
    return "".join(lines).encode()


def _tar(contents: Mapping[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in contents.items():
            entry = tarfile.TarInfo(f"{_TOP}/{name}")
            entry.size = len(content)
            entry.mtime = _TIME
            entry.mode = 0o755 if content.startswith(b"#!") else 0o644
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def _refuse_local_paths(contents: Mapping[str, bytes], settings: Settings) -> None:
    """A crash's reason or an edited setting may name one."""
    for place in (project_root(), settings.root, Path.cwd(), Path.home()):
        # A top-level folder, such as /src, is too likely to be part of some other text.
        if len(place.parts) <= 2:
            continue
        for name, content in contents.items():
            if f"{place}/".encode() in content:
                raise RooftileError(
                    f"{name} names the local folder {place}, so no archive was made"
                )
