# These are not under test, and a sanitizer would only slow them down.
unsanitized = {'c_args': '-fno-sanitize=all', 'link_args': '-fno-sanitize=all'}
executable(
  'litmus',
  files('litmus/checked.c', 'litmus/children.c', 'litmus/kinds.c', 'litmus/main.c', 'litmus/noises.c'),
  include_directories: top,
  kwargs: unsanitized,
)
shared_library('linger', 'linger.c', kwargs: unsanitized)
