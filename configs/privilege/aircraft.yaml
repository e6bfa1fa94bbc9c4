# The paper does not state its split or shots, so these are our own.
# Published for theirs: 58.30 base, 45.55 last, 50.87 average.
extends: parts/privilege.yaml
benchmark: aircraft
base: 50
ways: 5
shot_lists: null
