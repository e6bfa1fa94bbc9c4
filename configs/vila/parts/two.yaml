# The two settings of the one-epoch table.
sweep:
  setting:
    imagenet-r-10: {benchmark: imagenet-r, tasks: 10}
    cub200-20: {benchmark: cub200, tasks: 20}
