"""One reader for each way in which tools lay out a dataset."""
