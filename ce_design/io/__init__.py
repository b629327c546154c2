"""Files: structures out to DFT, results back in, and the campaign file."""
