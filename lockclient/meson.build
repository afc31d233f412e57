# The protocol logic alone, for the simulation.
session_sources = files(
  'session.c',
  'session_acquire.c',
  'session_calls.c',
  'session_deadlock.c',
  'session_delegation.c',
  'session_keys.c',
  'session_links.c',
  'session_release.c',
  'session_rename.c',
  'session_requests.c',
  'session_slots.c',
  'session_stream.c',
)
transport_sources = files(
  'transport.c',
  'transport_loop.c',
)
client_sources = files(
  'client.c',
  'client_rename.c',
  'client_threads.c',
  'exchange.c',
)
transport = declare_dependency(
  link_with: static_library('transport', transport_sources, dependencies: [support, curl]),
  dependencies: [support, curl],
)
lockclient = declare_dependency(
  link_with: static_library('lockclient', session_sources, client_sources, dependencies: transport),
  dependencies: transport,
)
