# The protocol logic alone, for the simulation.
session_sources = files(
  'session/session.c',
  'session/acquire.c',
  'session/calls.c',
  'session/changes.c',
  'session/closing.c',
  'session/deadlock.c',
  'session/delegation.c',
  'session/descriptions.c',
  'session/fencing_token.c',
  'session/grant.c',
  'session/keys.c',
  'session/links.c',
  'session/marker.c',
  'session/permit.c',
  'session/release.c',
  'session/rename.c',
  'session/requests.c',
  'session/rest.c',
  'session/restart.c',
  'session/retry.c',
  'session/slots.c',
  'session/stream.c',
  'session/token.c',
  'session/trouble.c',
  'session/write_back.c',
)
session = declare_dependency(
  link_with: static_library('session', session_sources, dependencies: core),
  dependencies: core,
)
transport_sources = files(
  'http/address.c',
  'http/destination.c',
  'http/resolver.c',
  'http/transport.c',
  'http/transport_loop.c',
)
client_sources = files(
  'client.c',
  'inquiry.c',
  'reconfigure.c',
  'rename.c',
  'threads.c',
  'exchange.c',
  'roll_call.c',
)
transport = declare_dependency(
  link_with: static_library('transport', transport_sources, dependencies: [support, curl]),
  dependencies: [support, curl],
)
lockclient = declare_dependency(
  link_with: static_library('lockclient', client_sources, dependencies: [session, transport]),
  dependencies: [session, transport],
)
