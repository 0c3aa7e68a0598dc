# The FAVAE appendix's search on Sprites, 440 members: set data.source to the folder of sheets.
# Each beta is the published one divided by 128, and each capacity comes from a pilot; see docs/favae.md.
method:
  name: video-favae
  capacity_steps: 4000
  input_noise: 0.5
data:
  design: favae
  holdout: 0
grid:
  method.ladder: [true, false]
  method.capacity: [0, auto]
  method.beta: [0.0000000078125, 0.0390625, 0.078125, 0.1171875, 0.15625, 0.1953125, 0.234375, 0.2734375, 0.3125, 0.3515625, 0.390625]
  seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
