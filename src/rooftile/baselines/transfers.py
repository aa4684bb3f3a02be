"""The problems of only moving bytes. A case gives the size of one array, a multiple of 16 bytes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template

from rooftile import datasets
from rooftile.formats import Array, ArrayModule, Rng, random_normal
from rooftile.spec import OUTPUT, Answer, Case, Problem, Starter, Tensor, ceil_div

GIB = 1 << 30
SUMMED_BYTES = 16 * 1024
# What a repeating input is made of: a prime count of vectors.
BLOCK_BYTES = 16 * 100_003
_STARTER_BODIES = {
    "copy": "out[i] = x[i];",
    "write": "out[i] = i;",
    "read": f"""constexpr int SUMMED = {SUMMED_BYTES // 4};
  if (i % SUMMED) return;
  uint32_t sum = 0;
  for (int64_t j = i; j < min(i + SUMMED, words); ++j) sum += x[j];
  out[i / SUMMED] = sum;""",
}


def random_words(xp: ArrayModule, rng: Rng, size_bytes: int) -> Array:
    return random_normal(xp, rng, (size_bytes // 4,), "f32").view(xp.uint32)


def words(case: Case) -> Tensor:
    return Tensor("u32", (case["bytes"] // 4,))


class Transfer(Problem):
    shrinks_by = "bytes"

    def datasets(self, case: Case) -> Sequence[str]:
        # `range` has every bit pattern, NaN's too, which a copy through floats could change.
        return ("range",) if case["bytes"] > 2 * GIB else ("range", "random")

    def inputs(self, xp: ArrayModule, rng: Rng, case: Case, dataset: str) -> Mapping[str, Array]:
        if "x" not in self.tensors(case):
            return {}
        if dataset == "random":
            return {"x": random_words(xp, rng, case["bytes"])}
        block = datasets.draw(xp, rng, (min(case["bytes"], BLOCK_BYTES) // 4,), "u32", dataset)
        return {"x": datasets.Repeating(block)}

    def ops(self, case: Case) -> int:
        return 0

    def probe_cases(self, preset: str) -> Sequence[Case]:
        cases = [{"bytes": 16}, {"bytes": 16 * 100_003}]
        if preset == "full":
            # Past 2^31 words.
            cases.append({"bytes": 8 * GIB + 48})
        return cases

    def cold_cases(self, preset: str) -> Sequence[Case]:
        # 2 GiB of traffic each, so that what stays behind in L2 is a few percent at most.
        return [{"bytes": GIB if self.name == "copy" else 2 * GIB}]

    def sustained_cases(self, preset: str) -> Sequence[Case]:
        return () if preset == "quick" else self.cold_cases(preset)

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, tuple[int, ...]]:
        size = next((array.nbytes for array in arrays.values()), 0)
        if size == 0 or size % 16:
            raise ValueError(f"it needs an array of a multiple of 16 bytes, not {size}")
        return {"bytes": size}, self.tensors({"bytes": size})[OUTPUT].shape

    def starter(self) -> Starter:
        template = Template(Path(__file__).with_name("transfer_starter.cu.in").read_text())
        cuda = template.substitute(
            x="" if self.name == "write" else "const uint32_t* x, ",
            body=_STARTER_BODIES[self.name],
        )
        return Starter(cuda, Starter.by_name(self), ("bytes",), 'case["bytes"] // 4')


class Copy(Transfer):
    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        return {"x": words(case), OUTPUT: words(case)}

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Answer:
        return Answer(datasets.block_of(inputs["x"]))


class Read(Transfer):
    """The sum of each SUMMED_BYTES of words, modulo 2^32."""

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        return {"x": words(case), OUTPUT: Tensor("u32", (ceil_div(case["bytes"], SUMMED_BYTES),))}

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Answer:
        padded = xp.zeros((*self.tensors(case)[OUTPUT].shape, SUMMED_BYTES // 4), xp.uint32)
        x = datasets.block_of(inputs["x"])
        count = words(case).size
        whole = count // x.size * x.size
        padded.reshape(-1)[:whole].reshape(-1, x.size)[...] = x
        padded.reshape(-1)[whole:count] = x[: count - whole]
        return Answer(padded.sum(axis=1, dtype=xp.uint32))


class Write(Transfer):
    """Each word's own index."""

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        return {OUTPUT: words(case)}

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Array], case: Case, dataset: str
    ) -> Answer:
        return Answer(xp.arange(case["bytes"] // 4, dtype=xp.uint32))


COPY = Copy("copy", dtype="u32", unit="dram")
READ = Read("read", dtype="u32", unit="dram")
WRITE = Write("write", dtype="u32", unit="dram")
