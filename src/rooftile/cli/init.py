"""`rooftile init`."""

import json
import shlex
from importlib import metadata
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit
from urllib.request import url2pathname

import typer

from rooftile.cli.new import TEMPLATES
from rooftile.errors import RooftileError
from rooftile.files import write_whole
from rooftile.settings.config import project_root

SKELETON = TEMPLATES / "project"
# A project gets these files of rooftile's own as they are.
_COPIED = (
    "config/cluster.example.yaml",
    "profiles/default/config.yaml",
    "requirements.lock",
    "workflow/profiles/slurm/config.yaml",
)
_AS_FP16 = {"cuda_bf16": "cuda_fp16", "__nv_bfloat16": "__half", "__float2bfloat16": "__float2half"}
_EXTRAS = "[compiler,gpu]"


def init(
    folder: Annotated[Path, typer.Argument(help="Where the project goes. It may exist already.")],
    title: Annotated[str, typer.Option(help="The paper's title.")] = "The Title of Your Paper",
    author: Annotated[list[str] | None, typer.Option(help="An author; may be repeated.")] = None,
) -> None:
    """Start a project with kernels, notebooks, claims and a paper of your own."""
    if folder.exists() and not folder.is_dir():
        raise RooftileError(f"{folder} is a file, and was left as it is")
    requirement, wheel = _how_to_install()
    blanks = {
        # JSON is YAML, and quotes whatever the text holds.
        "@TITLE@": json.dumps(title, ensure_ascii=False),
        "@AUTHORS@": json.dumps(author or ["Your Name"], ensure_ascii=False),
        "@REQUIREMENT@": requirement,
    }
    files = _skeleton(blanks)
    files |= {Path(name): (project_root() / name).read_bytes() for name in _COPIED}
    files[Path("kernels/my_norm/rows.cu")] = _example_kernel()
    if wheel:
        files[Path("vendor", wheel.name)] = wheel.read_bytes()
    taken = [
        str(name) for name in files if (folder / name).exists() or (folder / name).is_symlink()
    ]
    if taken:
        raise RooftileError(f"{folder} already has {', '.join(taken[:5])}, so nothing was written")
    for name, content in files.items():
        write_whole(folder / name, content)

    print(f"Wrote a project in {folder}. Its paper is analysis/paper/paper.md. Make it with:")
    print(f"  cd {shlex.quote(str(folder))} && snakemake --cores 1")
    if requirement.startswith("vendor/") and not wheel:
        print("So that reviewers can install this very rooftile, put a wheel of it in the project:")
        print("  pip wheel --no-deps --wheel-dir vendor PATH_OF_ITS_CLONE")


def _example_kernel() -> bytes:
    """That of `rooftile new`, in FP16. CuPy computes in that type, so the example's rival needs no PyTorch."""
    source = (TEMPLATES / "rows.cu").read_text(encoding="utf-8")
    for bf16, fp16 in _AS_FP16.items():
        source = source.replace(bf16, fp16)
    return source.encode()


def _skeleton(blanks: dict[str, str]) -> dict[Path, bytes]:
    files = {}
    for path in sorted(SKELETON.rglob("*.*")):
        if "__pycache__" in path.parts:
            continue
        text = path.read_text(encoding="utf-8")
        for blank, value in blanks.items():
            text = text.replace(blank, value)
        # Under their real names, git and the linters would take these for rooftile's own.
        name = path.name.removesuffix(".in").replace("dot.", ".")
        files[path.relative_to(SKELETON).with_name(name)] = text.encode()
    return files


def _how_to_install() -> tuple[str, Path | None]:
    """What gives a reviewer this very rooftile: a commit on a server, or else a wheel in the project.

    The wheel that it was installed from comes too, if that is still there.
    """
    try:
        installed = metadata.distribution("rooftile")
    except metadata.PackageNotFoundError:
        raise RooftileError("rooftile is not installed, so a project could not use it") from None
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    address = urlsplit(origin.get("url", ""))
    if "vcs_info" in origin and address.scheme != "file":
        commit = origin["vcs_info"]["commit_id"]
        # Over HTTP, what precedes the host is a user's name or token. Over SSH it is "git".
        host = address.netloc if address.scheme == "ssh" else address.netloc.rpartition("@")[2]
        return f"rooftile{_EXTRAS} @ git+{address._replace(netloc=host).geturl()}@{commit}", None
    source = Path(url2pathname(address.path))
    if address.scheme == "file" and source.suffix == ".whl" and source.is_file():
        return f"vendor/{source.name}{_EXTRAS}", source
    return f"vendor/rooftile-{installed.version}-py3-none-any.whl{_EXTRAS}", None
