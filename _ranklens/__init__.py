"""Start-up code: for the `analyze` command, and for each process under `analyze record`.

A project may have its own `analyze`, `dumper` or `reports` module. This package has a name that
no project uses, and finds ranklens's packages by their folder.
"""

# The environment variable with the options of `analyze record`, as JSON. ranklens.pth names it too.
OPTIONS_VARIABLE = "RANKLENS_RECORD"
