version: 1
source:
  path: /tmp/tmp5e3jrnop/rows.parquet
  types:
    size: number
features:
  centred:
    type: number
  colour:
    type: category
heads:
  price:
    type: regression
    loss: code/111f2e3f/mine.py:loss
  sold:
    type: binary
    ahead: 1
preprocess: code/111f2e3f/mine.py:derive
window:
  length: 3
model:
  build: code/111f2e3f/mine.py:build
train:
  epochs: 2
