"""Finding results in files and folders: which files are outputs, whose they are, and which one is final."""
