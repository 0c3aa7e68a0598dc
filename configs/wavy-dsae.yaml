# DSAE on 2D Wavy Reaching, a baseline for FAVAE.
# The FAVAE paper's latents and batch; it gives no width. Scores and costs are in docs/baselines.md.
method:
  name: dsae
  latents: [7, 7]
  hidden: 32
data:
  source: wavy
  length: 100
train:
  steps: 10000
  batch_size: 25
