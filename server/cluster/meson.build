# The decisions alone, for the simulation.
cluster_logic_sources = files(
  'bucket.c',
  'cluster.c',
  'map.c',
  'proposal.c',
  'roster.c',
)
cluster_sources = cluster_logic_sources + files(
  'etcd.c',
  'etcd_store.c',
  'format.c',
  'gateway.c',
  'import.c',
  'password.c',
  'transaction.c',
)
