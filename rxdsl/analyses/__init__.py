"""One file per analysis: its signature is the schema and its docstring the manual."""
