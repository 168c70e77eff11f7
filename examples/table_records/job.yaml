version: 1
source: {path: data/deliveries.tfrecord.gz}
preprocess: derive.py:add_load
features:
  metres: number
  grams: number
  load: {type: number, scale: log}
  vehicle: category
heads:
  price: regression
