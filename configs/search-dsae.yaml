# The FAVAE appendix's search for DSAE on the 2D sets at length 100: 120 members.
method:
  name: dsae
  latents: [7, 7]
train:
  batch_size: 25
grid:
  data.source: [reaching, wavy]
  method.learning_rate: [0.0000001, 0.000001, 0.00001, 0.0001, 0.001, 0.01]
  seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
