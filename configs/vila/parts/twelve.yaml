# The twelve settings of the main table.
sweep:
  setting:
    cifar100-10: {benchmark: cifar100, tasks: 10}
    cifar100-20: {benchmark: cifar100, tasks: 20}
    imagenet-r-20: {benchmark: imagenet-r, tasks: 20}
    imagenet-r-40: {benchmark: imagenet-r, tasks: 40}
    cub200-20: {benchmark: cub200, tasks: 20}
    ucf101-20: {benchmark: ucf101, tasks: 20}
    aircraft-10: {benchmark: aircraft, tasks: 10}
    aircraft-20: {benchmark: aircraft, tasks: 20}
    cars-20: {benchmark: cars, tasks: 20}
    food101-20: {benchmark: food101, tasks: 20}
    sun397-30: {benchmark: sun397, tasks: 30}
    sun397-50: {benchmark: sun397, tasks: 50}
