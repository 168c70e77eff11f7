version: 1
source: {path: sales.csv}
window: {length: 7, stride: 1, by: shop, order_by: date}
features: {sales: number, date: {type: datetime, known_ahead: true}}
heads: {sales: {type: regression, horizon: 2, quantiles: [0.1, 0.9]}}
model: {hidden: [4]}
train: {epochs: 2}
