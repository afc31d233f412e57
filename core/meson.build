core_sources = files(
  'conflict.c',
  'deadlock.c',
  'interval.c',
  'key.c',
  'queue.c',
  'table.c',
  'text.c',
)
core = declare_dependency(
  link_with: static_library('core', core_sources, include_directories: top, dependencies: [jansson, sodium]),
  include_directories: top,
  dependencies: [jansson, sodium],
)
