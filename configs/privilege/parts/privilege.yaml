# PriViLege as its authors' code runs it.
extends: protocol.yaml
method: privilege
settings: {preset: authors}
