# The FAVAE appendix's search on 2D Wavy Reaching at length 100: 360 members.
# Each beta is the published one divided by 128, and each capacity comes from a pilot; see docs/favae.md.
method:
  name: favae
  capacity_steps: 4000
data:
  source: wavy
  length: 100
train:
  steps: 20000
grid:
  method.ladder: [true, false]
  method.capacity: [0, auto]
  method.beta: [0, 0.0078125, 0.015625, 0.03125, 0.046875, 0.0625, 0.078125, 0.09375, 0.109375]
  seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
