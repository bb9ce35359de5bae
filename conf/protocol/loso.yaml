name: loso  # leave one site out: each value of the first column of protocol.by, by default site
