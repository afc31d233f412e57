# The protocol's logic, which the simulation drives too.
authority_sources = files(
  'authority/admission.c',
  'authority/authority.c',
  'authority/changes.c',
  'authority/delegation.c',
  'authority/descriptions.c',
  'authority/inspect.c',
  'authority/keys.c',
  'authority/obstacles.c',
  'authority/ops.c',
  'authority/packed.c',
  'authority/permits.c',
  'authority/questions.c',
  'authority/roll_call.c',
  'authority/roster.c',
  'authority/slots.c',
  'authority/spellings.c',
  'authority/stream.c',
  'authority/tokens.c',
  'authority/waiters.c',
  'authority/write_backs.c',
)
authority = declare_dependency(
  link_with: static_library('authority', authority_sources, dependencies: core),
  dependencies: core,
)

# The state file and directory, which the cluster imports and the fuzzer parses.
state_file = declare_dependency(
  link_with: static_library(
    'state_file',
    'store/directory/state_directory.c',
    'store/directory/state_file.c',
    dependencies: support,
  ),
  dependencies: support,
)

subdir('store/cluster')

latchd_sources = files(
  'api/admin.c',
  'api/api.c',
  'api/drain.c',
  'api/metrics.c',
  'api/routes.c',
  'api/tickets.c',
  'api/views.c',
  'check.c',
  'daemon.c',
  'http/call.c',
  'http/certificate.c',
  'http/connections.c',
  'http/listener.c',
  'http/server.c',
  'main.c',
  'notify.c',
  'options.c',
  'self_check.c',
  'store/directory/store.c',
)
latchd = executable(
  'latchd',
  latchd_sources,
  dependencies: [authority, cluster, dependency('gnutls'), microhttpd, state_file, support],
  install: true,
)

subdir('ctl')
latchctl = executable('latchctl', latchctl_sources, dependencies: lockclient, install: true)
