# The FAVAE appendix's search on 2D Wavy Reaching at length 1,000: 360 members.
# Each beta is the published one divided by 128, and each capacity comes from a pilot; see docs/favae.md.
method:
  name: favae
  capacity_steps: 4000
data:
  source: wavy
  length: 1000
train:
  steps: 20000
grid:
  method.ladder: [true, false]
  method.capacity: [0, auto]
  method.beta: [0, 0.0078125, 0.15625, 0.3125, 0.46875, 0.625, 0.78125, 0.9375, 1.09375]
  seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
