"""`rooftile compile`."""

from typing import TYPE_CHECKING, Annotated

import typer

from rooftile.errors import RooftileError, nearest

if TYPE_CHECKING:
    from rooftile.settings.config import Settings
    from rooftile.spec import Kernel

_BOOLEANS = {"true": True, "false": False}


def compile_variants(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            help="Operators of rooftile.torch, `llama`, or what rooftile.load takes. By default, every operator."
        ),
    ] = None,
    dtype: Annotated[
        list[str] | None,
        typer.Option(help="The operators' type: bf16 (default), f16 or f32; may be repeated."),
    ] = None,
    gradients: Annotated[
        bool, typer.Option("--gradients", help="The operators' backward passes too.")
    ] = False,
    fields: Annotated[
        list[str] | None,
        typer.Option(
            help="Also this combination of a problem's fields, such as padded,mask_type=u8; may be repeated."
        ),
    ] = None,
    target: Annotated[
        list[str] | None, typer.Option(help="An architecture, by default sm_90a; may be repeated.")
    ] = None,
    nvcc: Annotated[
        str | None, typer.Option(help="A system nvcc, in place of the wheel's.")
    ] = None,
) -> None:
    """Compile ahead, with no GPU, so that later processes need no compiler."""
    from rooftile.build.manifest import is_built
    from rooftile.build.modules import source_key
    from rooftile.runtime.compiling import KernelSet
    from rooftile.runtime.operator_sets import DTYPES, OPERATORS, compile_ahead
    from rooftile.settings.config import load_settings, user_cache
    from rooftile.spec import TARGETS

    dtypes = _checked("dtype", dtype or ["bf16"], DTYPES)
    targets = _checked("target", target or ["sm_90a"], TARGETS)
    settings = load_settings({"nvcc": nvcc} if nvcc else None)
    every_operator = [name for name, its in OPERATORS.items() if set(dtypes) & set(its.dtypes)]
    kernels = []
    for name in names or every_operator:
        kernels += _kernels(name, dtypes, gradients, settings)
    kernels += [each for text in fields or () for each in _with_fields(kernels, text)]
    kernel_set = KernelSet(", ".join(names or ["every operator"]), kernels)
    for each in targets:
        functions = compile_ahead(kernel_set, each, settings)
        cache = user_cache() / each
        if not functions:
            raise RooftileError(f"nothing of {kernel_set.name} runs on {each}")
        if not is_built(functions, each, cache):
            raise RooftileError(
                f"not every variant is in {cache}; if it cannot be written, set XDG_CACHE_HOME"
            )
        count = len({source_key(function.source) for function in functions})
        print(f"{cache} has all {count} variants")


def _checked(option: str, given: list[str], known: tuple[str, ...]) -> list[str]:
    for each in given:
        if each not in known:
            raise RooftileError(
                f"unknown --{option} {each!r}; {nearest(each, known)}choose from {', '.join(known)}"
            )
    return given


def _parsed_fields(text: str) -> dict[str, bool | str]:
    """A name alone is true."""
    fields: dict[str, bool | str] = {}
    for part in text.split(","):
        name, has_value, value = map(str.strip, part.partition("="))
        fields[name] = _BOOLEANS.get(value.lower(), value) if has_value else True
    return fields


def _with_fields(kernels: list["Kernel"], text: str) -> list["Kernel"]:
    """Those that take these fields. An operator may have others, as only causal attention has a window."""
    from rooftile.runtime.lookup import with_fields

    fields = _parsed_fields(text)
    remade = []
    refusal = "none of these problems has any fields"
    for kernel in kernels:
        if not kernel.problem.open_fields:
            continue
        try:
            remade.append(with_fields(kernel.name, kernel, fields))
        except RooftileError as error:
            refusal = str(error)
    if not remade:
        raise RooftileError(f"--fields {text}: {refusal}")
    return remade


def _kernels(name: str, dtypes: list[str], gradients: bool, settings: "Settings") -> list["Kernel"]:
    from rooftile.runtime.operator_sets import OPERATORS, SIXTEEN_BIT, kernels_of, llama_kernels

    if name != "llama" and name not in OPERATORS:
        return [_loadable(name, settings)]
    known = SIXTEEN_BIT if name == "llama" else OPERATORS[name].dtypes
    taken = [dtype for dtype in dtypes if dtype in known]
    if not taken:
        raise RooftileError(f"{name} takes {' and '.join(known)}, not {' or '.join(dtypes)}")
    if name == "llama":
        return [kernel for dtype in taken for kernel in llama_kernels(dtype, settings)]
    operator = OPERATORS[name]
    sets = [name, operator.gradient] if gradients and operator.gradient else [name]
    return [kernel for dtype in dtypes for kernel in kernels_of(sets, dtype, settings)]


def _loadable(name: str, settings: "Settings") -> "Kernel":
    from rooftile.runtime.lookup import find_kernel
    from rooftile.runtime.operator_sets import OPERATORS
    from rooftile.settings.config import family_folders

    try:
        return find_kernel(family_folders(settings.kernel_paths), name).kernel
    except RooftileError as error:
        operators = ", ".join(OPERATORS)
        raise RooftileError(f"{error}\nThe operators are {operators}, and llama.") from None
