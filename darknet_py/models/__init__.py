"""From what a user calls a model to the model. Nothing else turns words and paths into one."""
