"""Statistical tests on the fused operations."""
