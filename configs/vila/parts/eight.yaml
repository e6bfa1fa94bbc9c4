# The eight settings of the ablation table.
sweep:
  setting:
    cifar100-10: {benchmark: cifar100, tasks: 10}
    imagenet-r-20: {benchmark: imagenet-r, tasks: 20}
    cub200-10: {benchmark: cub200, tasks: 10}
    ucf101-10: {benchmark: ucf101, tasks: 10}
    aircraft-10: {benchmark: aircraft, tasks: 10}
    cars-10: {benchmark: cars, tasks: 10}
    food101-10: {benchmark: food101, tasks: 10}
    sun397-30: {benchmark: sun397, tasks: 30}
