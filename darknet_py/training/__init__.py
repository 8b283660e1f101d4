"""Training, driven by the cfg."""
