"""Finds the one kernel that a name stands for, and imports only the family that has it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rooftile.catalogue import importing
from rooftile.catalogue.families import Entrant
from rooftile.catalogue.importing import Family
from rooftile.errors import RooftileError
from rooftile.spec import Kernel, Library


def find_kernel(
    folders: Mapping[str, Path],
    name: str,
    problem: str | None = None,
    fields: Mapping[str, Any] | None = None,
) -> Entrant:
    """`name` is a kernel's id, or a problem, which stands for its `auto`. `folders` are the families'."""
    with importing.LOCK:
        importing.register(folders)
        is_id = name.partition("/")[0] in folders and "/" in name
        family = None if is_id else importing.family_of_problem(name)
        if family:
            kernel = _auto(family, name)
        else:
            family, kernel = importing.kernel_by_id(name, problem)
    if problem not in (None, kernel.problem.name):
        raise RooftileError(f"{name} serves {kernel.problem.name}; choose one with problem=...")
    if isinstance(kernel.library, Library) and kernel.library.assumes:
        raise RooftileError(
            f"{name} is only for benchmarks: it assumes {kernel.library.assumes}, whatever it is given"
        )
    kernel_id = family.id_of(kernel)
    if fields:
        kernel = with_fields(kernel_id, kernel, fields)
    return Entrant(kernel_id, kernel)


def with_fields(kernel_id: str, kernel: Kernel, fields: Mapping[str, Any]) -> Kernel:
    if not isinstance(fields, Mapping):
        raise TypeError(f"fields must be a dict of names and values, not {fields!r}")
    problem = kernel.problem.with_fields(fields)
    if kernel.remake is None:
        raise RooftileError(f"{kernel_id} serves {problem.name} only as it is, and takes no fields")
    return kernel.remake(problem)


def _auto(home: Family, problem: str) -> Kernel:
    for kernel in home.solvers:
        if kernel.name == "auto" and kernel.problem.name == problem:
            return kernel
    ids = [
        family.id_of(kernel)
        for family in importing.importable_families()
        for kernel in family.solvers
        if kernel.problem.name == problem
    ]
    raise RooftileError(f"{problem} has no `auto` kernel; load one of {', '.join(ids)}")
