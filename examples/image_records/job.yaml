version: 1
source:
  path: data/shapes.tfrecord
  fields: {picture: image/encoded}
features:
  picture: {type: image, size: [32, 32], augment: [flip]}
heads:
  shape: {type: multiclass, encoding: one_hot}
  colour: {type: multiclass, encoding: one_hot}
  size: {type: multiclass, from: width, bins: [21, 30], classes: [small, medium, large], encoding: one_hot}
