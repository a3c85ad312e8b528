# The nodes. Prometheus follows changes to this file by itself.
# Give each cluster a group of its own: the rules tell jobs apart by cluster and id.
- labels:
    cluster: main
  targets:
    - 127.0.0.1:14723
