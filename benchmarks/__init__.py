"""hierx beside Stan, JAGS and emcee, and hierx against its own targets. See README.md."""

import os

# Idle BLAS threads would count as CPU time. This must come before NumPy is imported.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
