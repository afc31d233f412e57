# The protocol's logic, which the simulation drives too.
authority_sources = files(
  'authority.c',
  'authority_delegation.c',
  'authority_inspect.c',
  'authority_keys.c',
  'authority_ops.c',
  'authority_roster.c',
  'authority_slots.c',
  'authority_stream.c',
  'authority_waiters.c',
)

# The state file and directory, which the cluster imports and the fuzzer parses.
state_file = declare_dependency(
  link_with: static_library('state_file', 'common.c', 'state_directory.c', 'state_file.c', dependencies: core),
  dependencies: core,
)

subdir('cluster')

latchd_sources = files(
  'admin.c',
  'certificate.c',
  'connections.c',
  'daemon.c',
  'directory_store.c',
  'http.c',
  'http_call.c',
  'listener.c',
  'main.c',
  'metrics.c',
  'notify.c',
  'options.c',
  'routes.c',
  'tickets.c',
  'views.c',
)
latchd = executable(
  'latchd',
  authority_sources,
  latchd_sources,
  dependencies: [cluster, dependency('gnutls'), microhttpd, state_file, support],
  install: true,
)

subdir('ctl')
latchctl = executable('latchctl', latchctl_sources, dependencies: [state_file, transport], install: true)
