"""The GPU back ends. They share everything but four kernels: features, sweep, gather, signs."""
