# The decisions alone, for the simulation.
cluster_logic_sources = files(
  'absentees.c',
  'bucket.c',
  'census.c',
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
cluster = declare_dependency(
  link_with: static_library('cluster', cluster_sources, dependencies: [state_file, transport]),
  dependencies: [state_file, transport],
)
