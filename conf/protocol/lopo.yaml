name: lopo  # leave one patient out
