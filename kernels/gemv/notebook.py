# %% [markdown]
# # Linear layers in decoding
# A linear layer on one token, with the norm before it and the gate or the residual after it.
# `section.md` beside this file is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd

from rooftile.analysis.documents.export import NO_RIVAL, Export
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results
from rooftile.analysis.wording import duration

results = Results(results_folder)
LAYERS = {
    "gemv_bf16_qkv": "Norm, Q, K and V",
    "gemv_bf16_swiglu": "Norm and gated projections",
    "gemv_bf16_residual": "Projection and residual",
}

# %% [markdown]
# No library makes such a layer in one call, so the yardstick is a plain read of as many bytes.

# %%
ours = tidy.timings(results, "gemv").query("role == 'ours' and of_limit > 0")
over_a_read = ours.groupby("dataset_id").agg(
    ratios=("of_limit", tidy.extent), cases=("case", "size")
)
cases = pd.DataFrame(
    {
        "dataset_id": ours["dataset_id"],
        "Layer": ours["problem"].map(LAYERS),
        "Case": ours["case"],
        "MB": ours["bytes"] / 1e6,
        "Time": ours["seconds"],
        "Over a read": ours["of_limit"],
    }
)
cases

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "gemv", families=("gemv",), rests_on=NO_RIVAL)
export.values("over_a_read", over_a_read)
export.table("cases", cases, {"MB": ",.0f", "Time": duration, "Over a read": ".2f"})
export.save()
