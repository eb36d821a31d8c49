"""Everything with a `kind`. Each module registers through the public hooks, under its own entry point.

`compiled`, `error_kernels`, `refusal` and `lkj` register nothing: they serve the others.
"""
