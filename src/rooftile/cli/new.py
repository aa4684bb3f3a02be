"""`rooftile new`."""

import shlex
from enum import StrEnum
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Annotated

import typer

from rooftile.errors import RooftileError, suggestion
from rooftile.files import write_whole
from rooftile.settings.config import check_family_name, load_settings, project_config

if TYPE_CHECKING:
    from rooftile.spec import Problem

TEMPLATES = Path(__file__).with_name("templates")

# What the Hopper starter's templates take, for each problem that has one.
HOPPER_STARTERS = {
    "gemm_f16_f32": {
        "b_shape": "K x N",
        "b_major": "MN",
    },
    "gemm_bf16": {
        "b_shape": "N x K",
        "b_major": "K",
    },
}


class Language(StrEnum):
    CUDA = "cuda"
    TRITON = "triton"
    TORCH = "torch"


def new(
    name: Annotated[Path, typer.Argument(help="The folder to make. Its name is the family's.")],
    problem: Annotated[
        str | None,
        typer.Option(help="What to solve, such as gemm_f16_f32. The default is a new problem."),
    ] = None,
    language: Annotated[Language, typer.Option(help="Of a new problem's kernel.")] = Language.CUDA,
    hopper: Annotated[
        bool, typer.Option(help="Start a GEMM from the Hopper pipeline: TMA, wgmma, persistent.")
    ] = False,
) -> None:
    """Make a family folder with a kernel to start from."""
    from rooftile.catalogue.families import Catalogue

    catalogue = Catalogue(load_settings(project_config()).kernel_paths)
    check_family_name(name)
    if name.name in catalogue.families:
        raise RooftileError(f"there is a family named {name.name} already; choose another name")
    if name.exists() and (not name.is_dir() or any(name.iterdir())):
        raise RooftileError(f"{name} exists, and was left as it is")
    problems = catalogue.problems()
    if hopper and problem not in HOPPER_STARTERS:
        raise RooftileError(f"--hopper needs --problem {' or '.join(HOPPER_STARTERS)}")
    if problem is None:
        if name.name in problems:
            raise RooftileError(f"{name.name} is a problem already; choose another name")
        files = _new_problem(name.name, language)
    elif problem not in problems:
        raise RooftileError(f"there is no problem {problem!r}; {suggestion(problem, problems)}")
    elif language != Language.CUDA:
        raise RooftileError(
            f"{problem}'s starter is in CUDA C++; leave out --language or --problem"
        )
    else:
        files = _hopper_starter(problem) if hopper else _starter(problems[problem])
    for file, text in files.items():
        write_whole(name / file, text)
    print(f"Wrote {' and '.join(str(name / file) for file in files)}. Try them with:")
    print(f"  rooftile bench {shlex.quote(str(name))}")


def _filled(template: str, **values: str) -> str:
    return Template((TEMPLATES / template).read_text()).substitute(values)


def _new_problem(name: str, language: Language) -> dict[str, str]:
    files = {"family.py": f"{language}.py.in", "problem.py": "problem.py.in"}
    if language == Language.CUDA:
        files["rows.cu"] = "rows.cu"
    return {file: _filled(template, name=name) for file, template in files.items()}


def _hopper_starter(problem: str) -> dict[str, str]:
    files = {"family.py": "hopper.py.in", "hopper.cu": "hopper.cu.in"}
    values = {"name": problem, **HOPPER_STARTERS[problem]}
    return {file: _filled(template, **values) for file, template in files.items()}


def _starter(problem: "Problem") -> dict[str, str]:
    starter = problem.starter()
    if not starter:
        raise RooftileError(
            f"{problem.name} has no starter kernel; its class must define `starter`"
        )
    scalar_dtype = starter.scalar_dtype or problem.dtype
    arguments = [f'spec.Pointer("{array}")' for array in problem.tensors(problem.typical_case())]
    arguments += [f'spec.Scalar("{scalar_dtype}", "{scalar}")' for scalar in problem.scalars]
    arguments += [f'spec.Value("s64", case["{size}"])' for size in starter.sizes]
    family = _filled(
        "starter.py.in",
        name=problem.name,
        problem=starter.problem,
        opcode=starter.opcode,
        threads=starter.threads,
        arguments="".join(f"\n        {argument}," for argument in arguments),
    )
    return {"family.py": family, "starter.cu": starter.cuda}
