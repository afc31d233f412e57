support_sources = files(
  'log.c',
)
support = declare_dependency(
  link_with: static_library('support', support_sources, dependencies: [core, threads]),
  dependencies: [core, threads],
)
