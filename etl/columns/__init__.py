"""Arrow columns, as both the formats and the conversion of cells build and take them apart."""
