# A policy that reaches for any point in a box, for `favae demonstrate jaco`.
# About a minute on a CPU core. Its noise stays high, so that the demonstrations show how to correct a miss.
method:
  name: demonstrator
  body: jaco
  policy_widths: [64, 64]
  critic_widths: [64, 64]
  initial_std: 0.6
  least_std: 0.4
  kl_limit: 0.03
  damping: 0.03
  discount: 0.95
  gae: 0.9
data: {holdout: 0}
train: {steps: 150, batch_size: 128, log_every: 10, checkpoint_every: 100}
