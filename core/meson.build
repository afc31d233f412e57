table_sources = files(
  'conflict.c',
  'deadlock.c',
  'fold.c',
  'interval.c',
  'key.c',
  'queue.c',
  'table.c',
)
core_sources = table_sources + files(
  'change_log.c',
  'error.c',
  'text.c',
  'wire_arena.c',
  'wire_decode.c',
  'wire_encode.c',
  'wire_schema.c',
)
core = declare_dependency(
  link_with: static_library('core', core_sources, include_directories: top, dependencies: [jansson, sodium]),
  include_directories: top,
  dependencies: [jansson, sodium],
)
