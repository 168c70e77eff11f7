# Species, sex and weight of a penguin, from its island and three measurements. Some rows lack a sex or a weight.
version: 1
source:
  path: ../../out/demo/penguins.csv  # get_data.py puts it there
  missing: [NA]
features:
  island: category
  bill_length_mm: number
  bill_depth_mm: number
  flipper_length_mm: number
heads:
  species: multiclass
  sex: {type: binary, positive: female}
  body_mass_g: regression
