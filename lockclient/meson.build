# The protocol logic alone, for the simulation.
session_sources = files(
)
transport_sources = files(
  'transport.c',
  'transport_loop.c',
)
client_sources = files(
)
transport = declare_dependency(
  link_with: static_library('transport', transport_sources, dependencies: [support, curl]),
  dependencies: [support, curl],
)
lockclient = declare_dependency(
  link_with: static_library('lockclient', session_sources, client_sources, dependencies: transport),
  dependencies: transport,
)
