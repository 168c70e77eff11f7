version: 1
source: {path: sales.csv}
time: date
where: sales is not null
derive: {busy: sales > 20}
join: {site: {path: shops.csv, by: shop}}
history: {lately: {mean: sales, by: shop, over: 3d}}
features: {site.area: number, lately: {type: number, per: shop}, shop: category}
heads: {sales: {type: regression, quantiles: [0.1, 0.9]}, busy: {type: binary, threshold: f1}}
keep: [date]
model: {hidden: [4]}
train: {epochs: 10, learning_rate: 0.03, batch_size: 32}
