version: 1
source:
  path: data/frames.h5
  fields:
    readings: data[:, 0:6]
    levels: data[:, 6:8]
    running: data[:, 8]
window: {length: 200}
features:
  readings: tensor
heads:
  levels: {type: regression, weight: 10, loss: smoother.py:cautious_error, metrics: [smoother.py:worst_error]}
  running: binary
model: {build: smoother.py:build}
train: {epochs: 15, batch_size: 8, learning_rate: 0.01}
