"""How good the fitted models are: GEN (`make quality`), SVDD and the sign projection."""
