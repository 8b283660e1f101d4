"""The `darknet-py` command. Each function imports what it needs, so that light ones start fast."""
