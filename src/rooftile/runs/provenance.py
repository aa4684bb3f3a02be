"""What a run says of where it came from. It holds no host or user name."""

import os
import platform
import subprocess
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rooftile.build.manifest import Manifest
from rooftile.gpu.device import Description, backend
from rooftile.runs.store import Row
from rooftile.settings.config import Settings
from rooftile.spec import Function


def commit(root: Path) -> str | None:
    if named := os.environ.get("ROOFTILE_COMMIT"):
        return named
    if not (root / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    try:
        done = subprocess.run(command, cwd=root, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout.decode().strip()


def provenance(settings: Settings, device: Description, manifest: Manifest) -> dict[str, Any]:
    return {
        "run": settings.run,
        "preset": settings.preset,
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "commit": commit(settings.root),
        "seed": settings.seed,
        "backend": backend().NAME,
        "python": platform.python_version(),
        "toolkit": ", ".join(sorted({module.toolkit for module in manifest.modules.values()})),
        "device": asdict(device),
    }


def function_rows(functions: Sequence[Function], manifest: Manifest) -> list[Row]:
    """The resources and flags of the code that ran."""
    rows = []
    for function in functions:
        if manifest.lacks([function]):
            continue
        module = manifest.module(function)
        found = manifest.inspection(function)
        opcode = function.opcodes[manifest.target]
        rows.append(
            {
                "module": module.name,
                "symbol": function.symbol,
                "target": manifest.target,
                "opcode": opcode,
                "opcode_count": found.opcodes[opcode],
                "registers": found.registers,
                "shared_bytes": found.shared_bytes,
                "stack_bytes": found.stack_bytes,
                "spill_bytes": found.spill_bytes,
                "flags": " ".join(module.flags),
                "code_hash": found.code_hash,
            }
        )
    return rows
