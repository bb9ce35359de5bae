# Co-occurrence statistics. They are averaged, and take no aggregation.
name: haralick
