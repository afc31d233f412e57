# The protocol's logic, which the simulation drives too.
authority_sources = files(
  'authority/authority.c',
  'authority/delegation.c',
  'authority/inspect.c',
  'authority/keys.c',
  'authority/ops.c',
  'authority/roster.c',
  'authority/slots.c',
  'authority/stream.c',
  'authority/waiters.c',
)

# The state file and directory, which the cluster imports and the fuzzer parses.
state_file = declare_dependency(
  link_with: static_library('state_file', 'common.c', 'store/directory/state_directory.c', 'store/directory/state_file.c', dependencies: core),
  dependencies: core,
)

subdir('store/cluster')

latchd_sources = files(
  'api/admin.c',
  'http/certificate.c',
  'http/connections.c',
  'daemon.c',
  'store/directory/store.c',
  'http/server.c',
  'http/call.c',
  'http/listener.c',
  'main.c',
  'api/metrics.c',
  'notify.c',
  'options.c',
  'api/routes.c',
  'api/tickets.c',
  'api/views.c',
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
