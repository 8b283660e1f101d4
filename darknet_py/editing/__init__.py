"""`edit` and `transfer` on files: the cfg, its weights and its names change together."""
