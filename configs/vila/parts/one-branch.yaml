# A single branch with a narrower buffer, as in the pilot study.
extends: vila.yaml
settings: {dual_branch: false, ugc: false, cse: false, width: 8192}
