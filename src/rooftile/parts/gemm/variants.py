"""The closed set of variants that the rule chooses among. scripts/choose_gemm_variants.py picks them."""

from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path

from rooftile.formats import storage
from rooftile.parts.gemm.choices import Traits, Variant, unlisted
from rooftile.parts.gemm.functions import Form, function_of, pack_function, sum_slices_function
from rooftile.parts.gemm.problem import Gemm
from rooftile.parts.gemm.views import LEAST_SEAM_STEP
from rooftile.settings.schemas import load_yaml
from rooftile.spec import Function, targets_from

VARIANTS_FILE = Path(__file__).with_name("variants.yaml")
LAYOUTS = {("K", "K"): "nt", ("K", "MN"): "nn", ("MN", "MN"): "tn", ("MN", "K"): "tt"}
# Every list starts with these, which can run any GEMM, and make the main part of one with a tail.
LARGEST = (Variant("persistent", 128, 256), Variant("persistent", 128, 256, multicast=True))
# These can run any GEMM whose B is several matrices, since their boxes divide every seam.
FOR_ANY_SEAM = (Variant("persistent", 128, 64), Variant("persistent", 128, 128, multicast=True))
# A rare form takes only so many from the start of its list.
MOST_FOR_RARE_FORMS = 6


@cache
def _lists() -> dict[str, list[Variant]]:
    stored = load_yaml(VARIANTS_FILE)
    return {name: [Variant.parse(text) for text in texts] for name, texts in stored.items()}


def list_name(traits: Traits) -> str:
    if traits.gated:
        return "gated"
    if traits.dtype == "e4m3":
        return "fp8" if traits.fp32_accumulate else "fp8_fast"
    return LAYOUTS[traits.majors] if traits.dtype in ("f16", "bf16") else "tf32_s8"


def variants_of(traits: Traits, target: str) -> list[Variant]:
    """All that the rule may choose for a GEMM with these traits."""
    found = list(unlisted(traits, target))
    if target != "sm_90a":
        return found
    tiles = _lists()[list_name(traits)]
    if traits.is_rare:
        tiles = tiles[:MOST_FOR_RARE_FORMS]
    if traits.seam_step:
        tiles = [*tiles, *FOR_ANY_SEAM]
    if traits.is_batch:
        # split_k takes a batch as it is, but the persistent kernel needs variants of its own.
        for_batches = _lists()["batch"] if traits.any_layout else LARGEST[:1]
        tiles = [*for_batches, *(each for each in tiles if each.kernel == "split_k")]
    return list(dict.fromkeys([*found, *tiles]))


def targets_of(problem: Gemm) -> tuple[str, ...]:
    return targets_from("sm_80") if problem.dtype in ("f16", "bf16") else ("sm_90a",)


def usual_form(problem: Gemm) -> Form:
    epilogue = problem.epilogue
    gates_apart = epilogue.gated and len(problem.b_names) == 2
    return Form(
        problem.dtype,
        problem.out_dtype,
        problem.majors,
        epilogue,
        epilogue.gated,
        problem.fp32_accumulate,
        problem.constant_b,
        pieces=1 if gates_apart else len(problem.b_names),
        gates_apart=gates_apart,
        aligned_rows=epilogue.matrix is not None,
    )


def _forms(problem: Gemm) -> Iterator[tuple[Form, bool]]:
    """Each that some arrays lead to, and whether it is rare."""
    usual = usual_form(problem)
    # An empty matrix of B is left out, and a copy of B is one matrix that is not constant.
    forms_of_b = [usual._replace(pieces=count) for count in range(1, usual.pieces + 1)]
    forms_of_b.append(usual._replace(pieces=1, gates_apart=False, constant_b=False))
    takes_batches = problem.epilogue.takes_batches and len(problem.b_names) == 1
    for form_of_b, aligned_rows in product(forms_of_b, (usual.aligned_rows, False)):
        form = form_of_b._replace(aligned_rows=aligned_rows)
        for majors in LAYOUTS if problem.any_layout else [usual.majors]:
            for is_batch in (False, True) if takes_batches else (False,):
                yield form._replace(majors=majors, is_batch=is_batch), form != usual


def functions_of(problem: Gemm, target: str) -> Iterator[Function]:
    """All that the rule may launch for this problem, on any arrays. Some come more than once."""
    if target not in targets_of(problem):
        return
    yield pack_function(storage(problem.dtype).itemsize)
    yield pack_function(storage(problem.out_dtype).itemsize)
    for form, is_rare in _forms(problem):
        traits = Traits(
            form.dtype,
            form.majors,
            form.interleaved,
            form.fp32_accumulate,
            straddles=True,
            seam_step=LEAST_SEAM_STEP if form.pieces > 1 else 0,
            is_batch=form.is_batch,
            any_layout=problem.any_layout,
            is_rare=is_rare,
            is_plain=form.is_plain,
        )
        for variant in variants_of(traits, target):
            if variant.sliced:
                yield function_of(form.partial_sums, variant)
                yield sum_slices_function(form)
            else:
                yield function_of(form, variant)
