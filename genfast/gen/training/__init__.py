"""The phases of a fit, and the loop, checkpoints and ranks that they share."""
