# The FAVAE appendix's search for FHVAE on the 2D sets: 3,600 members.
# Its list of alphas lacks the 0 that it reports as best for Wavy Reaching, so that is added.
method:
  name: fhvae
  latents: [7, 7]
  layers: 1
train:
  batch_size: 80
settings:
  - {method.encoder: lstm, data.length: 100}
  - {method.encoder: conv, data.length: 100}
  - {method.encoder: conv, data.length: 1000}
grid:
  data.source: [reaching, wavy]
  method.decoder: [gaussian, squared]
  method.alpha: [0, 0.01, 0.1, 1, 10]
  method.learning_rate: [0.0000001, 0.000001, 0.00001, 0.0001, 0.001, 0.01]
  seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
