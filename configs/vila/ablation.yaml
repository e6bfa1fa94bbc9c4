# The ablation table.
extends: [parts/vila.yaml, parts/eight.yaml, parts/switches.yaml]
published: ablation $parts
