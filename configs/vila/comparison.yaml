# The main table.
extends: [parts/twelve.yaml, parts/rows.yaml]
published: $row
