"""Rewrites the README's results and picture from the paper's exports. Run it after recording."""

import re
import shutil
import subprocess
import sys
from collections.abc import Mapping

from rooftile.analysis.documents.export import SHARED, read_exports
from rooftile.analysis.tables.results import Results
from rooftile.runs.store import Row
from rooftile.settings.config import project_root
from rooftile.settings.datasheets import gpu_facts

README = project_root() / "README.md"
PICTURE = project_root() / "docs" / "audit.svg"
GPUS = ("h100_sxm", "h200")
# By the contests of analysis/notebooks/case_study.py.
ROWS = {
    "gemm": "FP16 GEMM, on shapes that we did not tune on",
    "layers": "BF16 GEMM, on language models' layers",
    "fp32": "FP32 GEMM, with TF32 off",
    "attention": "Attention, on shapes that we did not tune on",
    "backward": "Attention's backward pass",
    "conv": "Convolution, on layers that we did not tune on",
    "delta": "The gated delta rule, on shapes that we did not tune on",
    "rows_backward": "The backward passes of softmax and the norms, on small and large arrays",
}
# By the values of kernels/llama/notebook.py.
MODEL_SENTENCES = {
    "generate": "After `convert`, `generate` is {} times as fast as Transformers' best mode, the static cache.",
    "decoding": "A decoding step runs at {} of the speed of just reading the weights and the cache.",
    "inference": "The compile backend has {} times Inductor's speed in inference.",
    "training": "In a training step, the compile backend has {} times Inductor's speed.",
}
VERDICTS = {"faster": "Faster", "tie": "No clear difference", "slower": "Slower"}


def records(export: Row, item: str, dataset_id: str) -> list[dict[str, str]]:
    """An item's rows, with each value as the paper shows it."""
    rows = export["items"][item]["datasets"][dataset_id]["rows"]
    return [{column: cell["text"] for column, cell in row.items() if cell} for row in rows]


def audit_sentences(audit: Row) -> str:
    run, counts, outcome, claimed, again, left = (
        records(audit, item, SHARED)[0]
        for item in ("run", "counts", "outcome", "claimed", "again", "compiled")
    )
    sentences = [
        f"We judged {run['solutions']} solutions to KernelBench's tasks that CUDA-L1 published.",
        f"Of them, {counts['right']} are right as written, "
        f"and {counts['wrong']} give a wrong result or overwrite an input.",
        f"Another {counts['fell_back']} pass only by a fallback, after their CUDA code fails to build.",
        "Most of the rest compute in a lower precision, or have a task that cannot be judged.",
        f"For the {outcome['timed']} that we could time, the published speedups over eager PyTorch on an H100 "
        f"have a geometric mean of {claimed['plain_mean']}.",
        f"On an {run['card']} we find {again['plain_mean']} with the host's time, as their authors count it, "
        f"but {left['plain_mean']} in GPU time over PyTorch's fastest mode at equal precision.",
    ]
    return "\n".join(sentences)


def cell(contest: Mapping[str, str] | None) -> str:
    if not contest:
        return "Not measured"
    return f"{VERDICTS[contest['verdict']]}: {contest['plain_mean']}, worst {contest['worst']}"


def results_table(case_study: Row) -> str:
    by_gpu = [
        {row["contest"]: row for row in records(case_study, "contests", f"{gpu}-recorded")}
        for gpu in GPUS
    ]
    header = ["Our kernel", "Rival", *(gpu_facts(gpu).title for gpu in GPUS)]
    rows = [header, ["---"] * len(header)]
    for name, title in ROWS.items():
        contests = [its.get(name) for its in by_gpu]
        rival = max((contest["rival"] for contest in contests if contest), key=len)
        rows.append([title, rival, *map(cell, contests)])
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    caveats = (case_study["items"][name]["datasets"][SHARED]["caveat"] for name in ROWS)
    return "\n\n".join([table, *filter(None, caveats)])


def model_sentences(llama: Row) -> str:
    gpu = GPUS[0]
    sentences = [f"These figures are from an {gpu_facts(gpu).title}."]
    for call, sentence in MODEL_SENTENCES.items():
        if f"{gpu}-recorded" in llama["items"][call]["datasets"]:
            (values,) = records(llama, call, f"{gpu}-recorded")
            sentences.append(sentence.format(values["ratios"]))
    return "\n".join(sentences)


def coverage_sentences(coverage: Row) -> str:
    sentences = []
    for gpu in GPUS:
        (outcome,) = records(coverage, "outcome", f"{gpu}-recorded")
        sentences.append(
            f"On an {gpu_facts(gpu).title}, each is on average {outcome['means']} times as fast as PyTorch's, "
            f"and single cases range from {outcome['extent']}."
        )
    return "\n".join(sentences)


def with_part(readme: str, name: str, text: str) -> str:
    place = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- /{name} -->)", re.DOTALL)
    return place.sub(lambda _: text + "\n", readme)


def updated_readme(results: Results) -> str:
    exports = read_exports(results)
    readme = README.read_text(encoding="utf-8")
    readme = with_part(readme, "audit", audit_sentences(exports["audit"]))
    readme = with_part(readme, "models", model_sentences(exports["llama"]))
    readme = with_part(readme, "coverage", coverage_sentences(exports["coverage"]))
    return with_part(readme, "headline", results_table(exports["case_study"]))


if __name__ == "__main__":
    # Or the exports could be older than the recordings.
    command = [sys.executable, "-m", "snakemake", "--cores", "1", "paper"]
    subprocess.run(command, cwd=project_root(), check=True)
    published = Results(project_root() / "results")
    README.write_text(updated_readme(published), encoding="utf-8")
    shutil.copyfile(published.folder / "figures" / "audit" / "steps.svg", PICTURE)
