"""The answer a sweep gives: its summary, phases, figures and HTML page."""
