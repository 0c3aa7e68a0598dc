# The FAVAE appendix's search on 2D Reaching at length 100: 320 members.
# Each beta is the published one divided by 128, and each capacity comes from a pilot; see docs/favae.md.
method:
  name: favae
  capacity_steps: 4000
data:
  source: reaching
  length: 100
train:
  steps: 20000
grid:
  method.ladder: [true, false]
  method.capacity: [0, auto]
  method.beta: [0, 0.0015625, 0.003125, 0.0046875, 0.00625, 0.0078125, 0.009375, 0.0109375]
  seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
