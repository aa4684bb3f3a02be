# %% [markdown]
# # Provenance
# Where did each run come from, and what was skipped or failed?
# `analysis/paper/sections/provenance.md` is the paper's text.

# %% tags=["parameters"]
results_folder = "results"

# %%
import pandas as pd

from rooftile.analysis.documents.export import NO_RIVAL, Export
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results

results = Results(results_folder)

# %% [markdown]
# The card, the software and the commit of each dataset, and whether anything failed or is stale.

# %%
origins = tidy.provenance(results)
origins

# %% [markdown]
# Every skip and failure. A line has one reason, with all the cases that it applies to.

# %%
absent = tidy.checks(results).query("status != 'ok'").astype({"problem": object, "case": object})
absent = absent.fillna({"problem": "", "case": ""})
reasons = absent.groupby(["dataset_id", "kernel", "problem", "status", "reason"], sort=False)
skips = reasons["case"].agg(lambda cases: "; ".join(dict.fromkeys(cases))).reset_index()


def titled(rows: pd.DataFrame, *columns: str) -> pd.DataFrame:
    titles = {column: column.replace("_", " ").capitalize() for column in columns}
    return rows[["dataset_id", *columns]].rename(columns=titles)


skips = titled(skips, "kernel", "problem", "case", "status", "reason")
skips

# %% [markdown]
# Each family's run, and each function that it launched.

# %%
libraries = (
    tidy.table(results, "benchmarks")
    .groupby(["dataset_id", "family"])
    .agg(libraries=("library", tidy.distinct))
)
runs = (
    tidy.table(results, "runs")
    .astype({"family": "str"})
    .join(libraries, on=["dataset_id", "family"])
)
FACTS = ("family", "date", "commit", "preset", "seed", "driver", "toolkit", "packages", "libraries")
runs = titled(runs.astype({"seed": "str", "toolkit": "str"}), *FACTS)
runs

# %%
functions = tidy.table(results, "functions").drop_duplicates(["dataset_id", "module", "symbol"])
functions = titled(
    functions, "module", "symbol", "opcode", "registers", "shared_bytes", "spill_bytes"
)
functions

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "provenance", rests_on=NO_RIVAL)
export.values("of", origins, watts=".0f")
export.table("skips", skips)
export.table("runs", runs)
export.table("functions", functions, ".0f")
export.save()
