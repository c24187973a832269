# %% [markdown]
# # From two data frames to a plot
#
# Run this as a script, or cell by cell in an editor that reads `# %%` as a notebook.
# It requires `polars` and `matplotlib`.

# %%
import matplotlib.pyplot as plt
import numpy as np
import polars as pl

import graphcluster

# %% [markdown]
# ## Input data
#
# The synthetic data has 3,000 customers of four kinds. The kinds overlap in their features, and only 60% of
# the payments stay within a kind, so neither data frame alone separates them.

# %%
rng = np.random.default_rng(0)
kind = np.arange(3000) % 4
customers = pl.DataFrame(
    {
        "id": np.arange(3000),
        "age": rng.normal(np.array([23, 38, 45, 64])[kind], 8).round(),
        "spend": rng.lognormal(np.log([400, 2400, 5200, 1100])[kind], 0.6),
        "logins": rng.poisson(np.array([22, 12, 18, 4])[kind]),
        "region": pl.Series(rng.choice(["north", "south", "west"], 3000), dtype=pl.Categorical),
    }
)
payer = rng.integers(3000, size=18000)
payee_kind = np.where(rng.random(18000) < 0.6, kind[payer], (kind[payer] + rng.integers(1, 4, 18000)) % 4)
payments = pl.DataFrame({"src": payer, "dst": 4 * rng.integers(750, size=18000) + payee_kind})

# %% [markdown]
# ## Cluster
#
# Columns need no scaling or encoding. Notices, raised as warnings, list the columns that were used or ignored.

# %%
features = customers.with_columns(spend_per_login=pl.col("spend") / (pl.col("logins") + 1))
clusters = graphcluster.cluster(payments, features, k=4, method="graph", embedding=True)
print(clusters.head())

# %% [markdown]
# ## Distinctive features of each cluster

# %%
session = graphcluster.Session()
session.register("features", features)
session.register("clusters", clusters)
print(pl.DataFrame(session.sql("SELECT * FROM cluster_profile('features', 'clusters') WHERE rank <= $top", top=2)))

# %% [markdown]
# ## Plot
#
# The left plot shows two of the features. The right plot shows the first two principal components of the
# embedding, which combines features and payments.

# %%
clustered_customers = customers.join(clusters, left_on="id", right_on="node_id")
embedding = np.array(clustered_customers["embedding"].to_list())
embedding -= embedding.mean(axis=0)
projection = embedding @ np.linalg.svd(embedding, full_matrices=False).Vh[:2].T

figure, (feature_axes, embedding_axes) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
style = {"c": clustered_customers["cluster_id"], "s": 6, "cmap": "tab10", "vmax": 10}
feature_axes.scatter(clustered_customers["age"], clustered_customers["spend"], **style)
feature_axes.set(xlabel="age", ylabel="spend", yscale="log", title="Features")
points = embedding_axes.scatter(projection[:, 0], projection[:, 1], **style)
embedding_axes.set(xticks=[], yticks=[], title="Embedding")
embedding_axes.legend(*points.legend_elements(), title="cluster")
figure.savefig("clusters.png")
