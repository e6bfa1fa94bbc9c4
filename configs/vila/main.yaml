# VILA's row of the main table. The paper's other seeds are 1, 56, 254 and 602.
extends: [parts/vila.yaml, parts/twelve.yaml]
published: vila
