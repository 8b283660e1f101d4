"""Makes a model smaller: `channels` finds what can go, `probe` and `choice` what should."""
