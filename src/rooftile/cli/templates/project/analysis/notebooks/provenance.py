# %% [markdown]
# # Where do the results come from?
# What a reviewer asks first: which GPU and software, what failed, and which claims hold.

# %% tags=["parameters"]
results_folder = "results"

# %%
from rooftile.analysis.documents.export import NO_RIVAL, Export
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.results import Results

results = Results(results_folder)

# %%
runs = tidy.provenance(results)
runs

# %%
claims = tidy.verdicts(results)
claims

# %% [markdown]
# ## For the paper

# %%
export = Export(results, "provenance", rests_on=NO_RIVAL)
export.values("run", runs)
export.table("claims", claims)
export.save()
