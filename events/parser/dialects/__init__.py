"""One module or package for each format that allotd reads."""
