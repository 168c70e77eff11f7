version: 1
source:
  path: /tmp/tmpct1_244_/sales.csv
features:
  sales:
    type: number
  date:
    type: datetime
    known_ahead: true
heads:
  sales:
    type: regression
    horizon: 2
    quantiles:
    - 0.1
    - 0.9
window:
  length: 7
  stride: 1
  by: shop
  order_by: date
model:
  hidden:
  - 4
train:
  epochs: 2
