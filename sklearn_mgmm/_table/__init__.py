"""Tables as the models read them: checks, Dask chunks, distinct rows and weights."""
