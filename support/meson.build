support_sources = files(
  'backing.c',
  'backing_trials.c',
  'defaults.c',
  'flags.c',
  'fstab.c',
  'id.c',
  'keyfile.c',
  'keyring.c',
  'listing.c',
  'log.c',
  'log_queue.c',
  'marker.c',
  'mountinfo.c',
  'parallel.c',
  'path.c',
  'pool.c',
  'sshfs.c',
  'task.c',
)
support = declare_dependency(
  link_with: static_library('support', support_sources, dependencies: [core, threads]),
  dependencies: [core, threads],
)
