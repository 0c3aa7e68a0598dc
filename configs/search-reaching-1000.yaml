# The FAVAE appendix's search on 2D Reaching at length 1,000: 440 members.
# Each beta is the published one divided by 128, and each capacity comes from a pilot; see docs/favae.md.
method:
  name: favae
  capacity_steps: 4000
data:
  source: reaching
  length: 1000
train:
  steps: 20000
grid:
  method.ladder: [true, false]
  method.capacity: [0, auto]
  method.beta: [0, 0.00390625, 0.0078125, 0.01171875, 0.015625, 0.01953125, 0.0234375, 0.02734375, 0.03125, 0.03515625, 0.0390625]
  seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
