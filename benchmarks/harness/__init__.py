"""What every benchmark shares: timing, peak memory and tables."""
