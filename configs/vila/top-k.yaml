# How many classes are rescored.
extends: parts/vila.yaml
benchmark: cars
tasks: 10
sweep:
  top_k: [1, 2, 3, 5, 6, 10, 20]
