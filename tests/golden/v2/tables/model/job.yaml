version: 1
source:
  path: /tmp/tmpct1_244_/sales.csv
time: date
where: sales is not null
derive:
  busy: sales > 20
join:
  site:
    path: /tmp/tmpct1_244_/shops.csv
    by:
      shop: shop
history:
  lately:
    mean: sales
    by:
      shop: shop
    over: 3d
features:
  site.area:
    type: number
  lately:
    type: number
    per: shop
  shop:
    type: category
heads:
  sales:
    type: regression
    quantiles:
    - 0.1
    - 0.9
  busy:
    type: binary
    threshold: f1
keep:
- date
model:
  hidden:
  - 4
train:
  epochs: 1
  batch_size: 32
  learning_rate: 1.0e-07
