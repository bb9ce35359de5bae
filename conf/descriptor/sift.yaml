# Dense SIFT, the default. Its settings are sift.*.
name: sift
