version: 1
source:
  path: data/*.txt
  skip: 1
  comment: "#"
  pattern: "{team}.txt"
features:
  line: text
heads:
  team: multiclass
