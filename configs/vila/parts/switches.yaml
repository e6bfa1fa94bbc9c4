# The dual branch (DB), its calibration (UGC), and rescoring with class names (CSE).
sweep:
  parts:
    baseline: {dual_branch: false, ugc: false, cse: false}
    cse: {dual_branch: false, ugc: false}
    db: {ugc: false, cse: false}
    db-cse: {ugc: false}
    db-ugc: {cse: false}
    all: {}
