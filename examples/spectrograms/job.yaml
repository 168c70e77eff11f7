version: 1
source:
  path: data/*.h5
  example: file
  pattern: "{sweep}_{take}.h5"
  fields: {spectrogram: /features}
features:
  spectrogram: {type: tensor, axis: null}
heads:
  sweep: multiclass
