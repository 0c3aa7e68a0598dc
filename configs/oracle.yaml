# The encoder that mig_gen and l2_gen need, trained on all labels: give it the data keys of the run to be scored.
method:
  name: oracle
train:
  steps: 5000
  batch_size: 64
