# The trajectory VAE on the walker, at the paper's sizes. Make the data with `favae demonstrate walker`.
method: {name: trajectory-vae, body: walker, fold: 16}
data: {source: walker.npz}
train: {steps: 1500, batch_size: 32, log_every: 50}
