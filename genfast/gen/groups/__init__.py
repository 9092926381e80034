"""Mean embeddings for each group of rows, each view of a row, and each position in that view."""

from .clusters import descriptors, most_clusters
from .embeddings import Embedding, feature_sums, typical_distance
from .exact import exact_summary
from .layout import Layout, Targets
