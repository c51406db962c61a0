"""The order in which steps and cases happened."""

import polars as pl

# From 1. A row with no time follows the one logged before it.
IN_TIME = pl.col("started_at").to_physical().forward_fill().backward_fill().fill_null(0).rank("ordinal")
