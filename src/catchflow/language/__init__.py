"""The flow language: models, loading, compiling, expressions and errors. It needs no Temporal."""
