# The online setting: every method trains for one epoch.
extends: [parts/two.yaml, parts/rows.yaml]
published: $row one-epoch
settings: {epochs: 1}
