"""All that serves only what earlier releases stored: models, checkpoints and pickles."""
