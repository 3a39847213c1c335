"""What the user asks and gets: the spec, the command line, the results folder, its mirrors, the report."""
