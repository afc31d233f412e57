# It is not under test, and a sanitizer would only slow it down.
executable(
  'faultfs',
  files('faults.c', 'main.c', 'nodes.c', 'operations.c', 'spelling.c'),
  include_directories: top,
  c_args: '-fno-sanitize=all',
  link_args: '-fno-sanitize=all',
  dependencies: [libfuse, threads],
)
