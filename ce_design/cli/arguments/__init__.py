"""The options of each command, which import nothing heavy so that --help is quick."""
