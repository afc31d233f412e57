support_sources = files(
  'backing.c',
  'keyfile.c',
  'keyring.c',
  'log.c',
  'marker.c',
  'mountinfo.c',
  'sshfs.c',
)
support = declare_dependency(
  link_with: static_library('support', support_sources, dependencies: [core, threads]),
  dependencies: [core, threads],
)
